"""Tool parameters for Ollama, which parses them into Go structs and shows the model only what those hold.

A property keeps `type`, `description`, `enum`, `items`, `anyOf`, `properties` and `required` (api/types.go).
Other keywords are ignored, and so are left as they are.
"""

from .walk import UNIONS, Path, Reducer, Schema, holds_reference, reduction, without


class _ToolReducer(Reducer):
    def write(self, schema: Schema, path: Path) -> Schema | None:
        if path.depth == 1:
            schema = self.as_parameters(schema, path)
        shown: Schema = {}
        if "const" in schema:
            shown["enum"] = [schema["const"]]
        if union := next((schema[keyword] for keyword in UNIONS if keyword in schema), None):
            shown["anyOf"] = self.reduce_all(union, path)
            if not shown["anyOf"]:
                return None
        if "properties" in schema:
            shown["properties"] = self.reduce_named(schema["properties"], path)
        if "items" in schema:
            items = self.reduce(schema["items"], path)
            shown["items"] = False if items is None else items
        if "prefixItems" in schema and not shown.get("items"):
            shown["items"] = {"anyOf": self.reduce_all(schema["prefixItems"], path)}
        # Under `items` every keyword is shown, so a reference there must not be left dangling.
        if holds_reference(schema.get("additionalProperties")):
            shown["additionalProperties"] = self.reduce(schema["additionalProperties"], path) or {}
        dangling = [key for key, value in without(schema, *shown).items() if holds_reference(value)]
        return without(schema, "const", "oneOf", *dangling) | shown


_reduce = reduction(_ToolReducer)


def for_ollama_tool(parameters: Schema) -> Schema:
    """Tool parameters that Ollama can parse, with references and unions written as it shows them."""
    return _reduce(parameters)
