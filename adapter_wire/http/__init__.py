"""Real HTTP: addresses, routes, pools, one response reader, and blocking and asyncio sockets."""
