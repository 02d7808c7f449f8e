"""A server's schema in a form that model vendors take. One that they refuse fails every request."""

from typing import Any

Schema = dict[str, Any]
BRANCHES = ("anyOf", "oneOf", "allOf")


def portable(given: Schema) -> Schema:
    """The top must be a plain object. What is lost of its rules, the server checks anyway."""
    schema: Schema = _mended(given)
    properties: Schema = {}
    for part in (*(each for key in BRANCHES for each in schema.get(key, ())), schema):
        properties |= part.get("properties", {}) if isinstance(part, dict) else {}
    kept = {k: v for k, v in schema.items() if k not in (*BRANCHES, "not", "enum", "$schema")}
    return kept | {"type": "object", "properties": properties}


def _mended(value: Any) -> Any:
    """No keyword is null, `required` is a list, and an array says what it holds."""
    if isinstance(value, list):
        return [*map(_mended, value)]
    if not isinstance(value, dict):
        return value
    schema = {key: _mended(each) for key, each in value.items() if each is not None}
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    kind = schema.get("type")
    if kind == "array" or (isinstance(kind, list) and "array" in kind):
        schema.setdefault("items", {})
    return schema
