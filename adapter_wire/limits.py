"""How much a server may send. docs/connections.md states each limit."""

REPLY = 64 * 2**20
EVENT = 16 * 2**20
ERROR_BODY = 2**20
#: Tool calls, or opaque blocks. Each costs many times its bytes, so the limit on a reply does not bound them.
PARTS = 10_000
