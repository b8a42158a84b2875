"""Where one server is, and the requests that go to it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from ..driver import Plan
from ..faults import Fault
from ..http.address import locate
from ..json_text import dig, dump_json, load_json, text_of
from ..redaction import distinctive_keys, one_line, redact
from ..server_errors import read_error
from ..transport import Feedback, Headers, HttpRequest, HttpResponse, Purpose


class Site:
    def __init__(self, base_url: str | None, endpoint: str, allow_remote: bool, headers: Headers) -> None:
        #: `root` is the prefix that the server is mounted under, and `chat_path` the format's own endpoint.
        self.address, self.root, self.chat_path = locate(base_url, endpoint, allow_remote)
        self.allow_remote = allow_remote
        self.headers = headers
        self.feedback = Feedback()
        self._endpoint = endpoint
        self._keys = distinctive_keys(headers)
        self._last_read: dict[str, tuple[bytes, Any]] = {}
        # What stands in the place of /v1: a base may have a version of its own, or none.
        is_versioned = endpoint.startswith("/v1/")
        self._v1 = self.chat_path.removesuffix(endpoint[3:]) if is_versioned else f"{self.root}/v1"

    def path_of(self, path: str) -> str:
        """The full path of an endpoint that is given as its API's documentation spells it."""
        if path == self._endpoint:
            return self.chat_path
        return self._v1 + path[3:] if path.startswith("/v1/") else self.root + path

    def request(
        self, path: str, body: object = None, subject: str = "", purpose: Purpose = "look-up"
    ) -> HttpRequest:
        method, data = ("GET", b"") if body is None else ("POST", dump_json(body).encode())
        return HttpRequest(
            method,
            self.address,
            path,
            self.headers,
            data,
            subject=subject,
            purpose=purpose,
            feedback=self.feedback,
        )

    def call(
        self, api: str, path: str, body: bytes, *, stream: bool = False, reuse: bool = True
    ) -> HttpRequest:
        """The one request that an operation is made for."""
        return HttpRequest(
            "POST",
            self.address,
            path,
            self.headers,
            body,
            api,
            stream=stream,
            reuse=reuse,
            purpose="call",
            feedback=self.feedback,
        )

    def send(self, api: str, path: str, body: Mapping[str, Any] | None) -> Plan[HttpResponse]:
        return (yield self.request(path, body, purpose="raw")._replace(api=api, reuse=False))

    def look_up(
        self, path: str, body: object = None, subject: str = "", edition: str | None = None
    ) -> Plan[Any]:
        """The JSON at `path` under the root, or None if the server has no such thing. An outage raises."""
        request = self.request(self.root + path, body, subject)
        response = yield request._replace(edition=edition) if edition else request
        # It is asked for every call, and nearly always says what it said before.
        last = self._last_read.get(path)
        if last is None or last[0] != response.body or response.status != 200:
            last = response.body, document_of(response)
            if response.status == 200 and body is None and "?" not in path:
                self._last_read[path] = last
        return last[1]

    def label(self, value: object, limit: int = 60) -> str | None:
        """A version or a digest as the server gave it, fit for evidence and for files."""
        text = text_of(value)
        return (text and one_line(redact(text, self._keys), limit)) or None

    def list_models(self, path: str) -> Plan[list[str]]:
        names: dict[str, None] = {}
        request = self.request(path)
        while True:
            response = yield request
            document = document_of(response)
            page = _listed_names(document)
            if page is None:
                if response.status != 200 or dig(document, "error"):
                    raise read_error(response.status, response.body, response.headers)
                raise Fault("malformed", "the reply is not a list of models", status=200, raw=response.body)
            has_more = dig(document, "has_more") is True and page and page[-1] not in names
            names.update(dict.fromkeys(page))
            if not has_more:
                return list(names)
            request = self.request(f"{path}?after_id={quote(page[-1], safe='', errors='replace')}")


def document_of(response: HttpResponse) -> Any:
    # 501 is how the simplest servers say that they have no such method.
    if response.status in (408, 429) or (response.status >= 500 and response.status != 501):
        raise read_error(response.status, response.body, response.headers)
    try:
        return load_json(response.body.decode("utf-8-sig")) if response.status == 200 else None
    except ValueError:
        return None


def _listed_names(listing: Any) -> list[str] | None:
    """The names in a model list of any format, or None if it is not one."""
    for key, fields in (("data", ("id",)), ("models", ("name", "model"))):
        if type(listing) is dict and key in listing and type(listing[key] or []) is list:
            names = [dig(entry, fields[0]) or dig(entry, fields[-1]) for entry in listing[key] or []]
            return names if all(type(name) is str for name in names) else None
    return None
