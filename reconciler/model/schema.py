"""What a tool's JSON Schemas say about its arguments and results."""

from collections.abc import Iterator
from itertools import islice
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from reconciler.model.template import reach
from reconciler.model.values import Json

_MOST_MISMATCHES = 10


class Validator:
    def __init__(self, schema: Json) -> None:
        """Raises jsonschema_rs.ValidationError for an invalid schema. No `$ref` is ever fetched."""
        # Masked, since a backend's reply may hold what its caller should not be shown.
        self._validator = jsonschema_rs.validator_for(schema, offline=True, mask="the value")

    def mismatch(self, value: Any) -> str | None:
        if self._validator.is_valid(value):
            return None
        return "; ".join(
            f"{'.'.join(map(str, error.instance_path))}: {error.message}".removeprefix(": ")[:300]
            for error in islice(self._validator.iter_errors(value), _MOST_MISMATCHES)
        )


class Parameters:
    """The top-level arguments that an input schema declares."""

    def __init__(self, schema: Json) -> None:
        self.names: set[str] = set()
        self.defaults: Json = {}
        self._lists_properties = False
        self._allows_any = False
        self._patterns: list[Validator] = []
        for part, always in _parts(schema, schema, True, set()):
            properties = part.get("properties", {})
            self.names.update(properties, part.get("required", ()))
            self._lists_properties |= "properties" in part
            self._allows_any |= any(
                part.get(key, False) is not False for key in ("additionalProperties", "unevaluatedProperties")
            )
            self._patterns += [Validator({"pattern": key}) for key in part.get("patternProperties", ())]
            for name, member in properties.items():
                if always and isinstance(member, dict) and "default" in member:
                    self.defaults.setdefault(name, member["default"])

    def declares(self, name: str) -> bool:
        """Whether the schema names this argument, or says in so many words that it allows it."""
        return name in self.names or self._allows_any or any(not p.mismatch(name) for p in self._patterns)

    def admits(self, name: str) -> bool:
        """Whether this argument reaches the backend's templates."""
        return not self._lists_properties or self.declares(name)


def structured(result: Any, *, has_schema: bool) -> Json | None:
    """A result's `structuredContent`. A string has none, unless an output schema promises some."""
    if isinstance(result, dict):
        return result
    return None if isinstance(result, str) and not has_schema else {"result": result}


def _parts(schema: Any, root: Json, always: bool, seen: set[int]) -> Iterator[tuple[Json, bool]]:
    """Each subschema that describes the top-level object, and whether it applies to every call."""
    if not isinstance(schema, dict) or id(schema) in seen:
        return
    seen.add(id(schema))
    yield schema, always
    if (ref := schema.get("$ref", "")).startswith("#/"):
        pointer = tuple(step.replace("~1", "/").replace("~0", "~") for step in unquote(ref[2:]).split("/"))
        yield from _parts(reach(root, pointer), root, always, seen)
    for part in schema.get("allOf", ()):
        yield from _parts(part, root, always, seen)
    conditional = (schema.get("then"), schema.get("else"), *schema.get("dependentSchemas", {}).values())
    for part in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *conditional):
        yield from _parts(part, root, False, seen)
