"""Resolve each `$ref` of a schema to a place within it. Nothing is fetched."""

from typing import Any
from urllib.parse import unquote, urljoin

from .keywords import LATEST, draft_of, subschemas


class References:
    """Takes over a parsed schema, and rewrites each `$ref` that it can resolve as a key of `targets`.

    A place is `#` and a JSON pointer from the root.
    """

    def __init__(self, root: Any) -> None:
        self.root = root
        self.draft = (isinstance(root, dict) and draft_of(root.get("$schema"))) or LATEST
        self.targets: dict[str, Any] = {}
        self._named: dict[str, str | None] = {"": "#"}  # By URI. None if two schemas share it.
        self._visited: set[str] = set()
        self._referrers: list[tuple[dict[str, Any], str]] = []
        self._visit(root, "#", "")
        for schema, base in self._referrers:  # It grows, as a pointer may lead outside the known keywords.
            # Generators scatter $id without meaning to move the root that "#/..." starts from.
            if place := self._resolve(schema["$ref"], base) or self._resolve(schema["$ref"], ""):
                schema["$ref"] = place

    def _visit(self, schema: object, place: str, base: str) -> None:
        if not isinstance(schema, dict) or place in self._visited:
            return
        self._visited.add(place)
        name = schema.get("id", schema.get("$id")) if self.draft == 4 else schema.get("$id")
        anchors = [schema.get("$anchor"), schema.get("$dynamicAnchor")]
        if isinstance(name, str) and not (self.draft <= 7 and "$ref" in schema):
            address, _, fragment = name.partition("#")
            anchors.append(fragment)
            if address:
                base = _joined(base, address)
                self._name(base, place)
        for anchor in anchors:
            if anchor and isinstance(anchor, str):
                self._name(f"{base}#{anchor}", place)
        if isinstance(schema.get("$ref"), str):
            self._referrers.append((schema, base))
        for step, member in subschemas(schema):
            self._visit(member, f"{place}/{step}", base)

    def _name(self, uri: str, place: str) -> None:
        if self._named.setdefault(uri, place) != place:
            self._named[uri] = None

    def _resolve(self, reference: str, base: str) -> str | None:
        address, _, fragment = reference.partition("#")
        base, fragment = _joined(base, address), unquote(fragment)
        is_pointer = fragment[:1] in ("", "/")
        if (place := self._named.get(base if is_pointer else f"{base}#{fragment}")) is None:
            return None
        place += fragment if is_pointer else ""
        target = self.root
        try:
            for step in place.split("/")[1:]:
                key = step.replace("~1", "/").replace("~0", "~")
                target = target[int(key) if isinstance(target, list) and key.isdecimal() else key]
        except (LookupError, TypeError):
            return None
        if not isinstance(target, dict | bool):
            return None
        self.targets[place] = target
        self._visit(target, place, base)
        return place


def _joined(base: str, address: str) -> str:
    try:
        return urljoin(base, address) if address else base
    except ValueError:  # Such as "http://[".
        return address
