"""What a tool's JSON Schemas say about its arguments and results."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, TypeVar
from urllib.parse import unquote

import jsonschema_rs

from reconciler.model.values import Json, reach

T = TypeVar("T")

Steps = tuple[str | int, ...]

HOLD_SCHEMAS = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema"}
    | {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames"}
)
"""Keywords whose value is a schema or a list of them."""
HOLD_NAMED_SCHEMAS = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
)
COMBINATORS = ("allOf", "anyOf", "oneOf")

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
        for part, always in _parts(schema):
            properties = _member(part, "properties", dict)
            self.names.update(properties, _member(part, "required", list))
            self._lists_properties |= "properties" in part
            self._allows_any |= any(
                part.get(key, False) is not False for key in ("additionalProperties", "unevaluatedProperties")
            )
            self._patterns += [Validator({"pattern": key}) for key in _member(part, "patternProperties", dict)]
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


def pointed_at(root: Json, ref: str) -> Any:
    """What `#/a/b` names, or ABSENT."""
    return reach(root, tuple(step.replace("~1", "/").replace("~0", "~") for step in unquote(ref[2:]).split("/")))


def subschemas(root: Json) -> Iterator[tuple[Steps, Json]]:
    """The schema and each one written in it, once however many aliases it has. No `$ref` is followed."""
    seen: set[int] = set()
    pending: list[tuple[Steps, Any]] = [((), root)]
    while pending:
        steps, schema = pending.pop()
        if not isinstance(schema, dict) or id(schema) in seen:
            continue
        seen.add(id(schema))
        yield steps, schema
        for keyword, value in schema.items():
            if keyword in HOLD_NAMED_SCHEMAS and isinstance(value, dict):
                pending += (((*steps, keyword, name), member) for name, member in value.items())
            elif keyword in HOLD_SCHEMAS and isinstance(value, list):
                pending += (((*steps, keyword, index), member) for index, member in enumerate(value))
            elif keyword in HOLD_SCHEMAS:
                pending.append(((*steps, keyword), value))


def _parts(root: Json) -> Iterator[tuple[Json, bool]]:
    """Each subschema that describes the top-level object, and whether it applies to every call."""
    seen: set[int] = set()
    certain: list[Any] = [root]
    conditional: list[Any] = []
    while pending := certain or conditional:
        if not isinstance(schema := pending.pop(), dict) or id(schema) in seen:
            continue
        seen.add(id(schema))
        yield schema, pending is certain
        if (ref := _member(schema, "$ref", str)).startswith("#/"):
            pending.append(pointed_at(root, ref))
        pending += _member(schema, "allOf", list)
        conditional += (*_member(schema, "anyOf", list), *_member(schema, "oneOf", list))
        conditional += (schema.get("then"), schema.get("else"), *_member(schema, "dependentSchemas", dict).values())


def _member(schema: Json, keyword: str, kind: type[T]) -> T:
    """Empty unless it has its usual type: a draft that does not know a keyword lets it hold anything."""
    return value if isinstance(value := schema.get(keyword), kind) else kind()
