"""Refusing a schema that clients, or we, could not use. One such tool can make a host drop a whole list."""

from collections.abc import Iterator

import jsonschema_rs
from pydantic_core import to_json

from reconciler.model.diagnostics import Problem, Site
from reconciler.model.schema import Validator
from reconciler.model.values import Json


def schema_problems(schema: Json, site: Site) -> Iterator[Problem]:
    if schema.get("type") != "object":
        yield Problem(site.at("type"), "bad-schema", "MCP needs a tool's schemas to be objects; write type: object")
    try:
        Validator(schema)
    except jsonschema_rs.ValidationError as error:
        if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Referencing):
            remedy = "a $ref must point into this same schema, as #/$defs/name does"
            yield Problem(site.at(*_blamed_ref(schema, error.message)), "bad-ref", f"{error.message[:200]}; {remedy}")
        else:
            yield Problem(site.at(*error.instance_path), "bad-schema", f"{_explain(error)}; correct the JSON Schema")
        return
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        yield Problem(site, "bad-schema", f"{str(error)[:200]}; correct the JSON Schema")
        return
    if b'"x-mcp-header"' in to_json(schema):
        from mcp.shared.inbound import find_invalid_x_mcp_header

        if reason := find_invalid_x_mcp_header(schema):
            yield Problem(site, "bad-schema", f"{reason}; correct or remove the x-mcp-header")


def _explain(error: jsonschema_rs.ValidationError) -> str:
    if error.instance_path[-1:] == ["type"]:
        return 'a type is one of string, number, integer, boolean, object, array and "null", in quotes'
    if error.instance_path[-1:] == ["required"]:
        return "required is a list of distinct property names, beside properties"
    return error.message[:200]


def _blamed_ref(schema: Json, message: str) -> tuple[str | int, ...]:
    """The validator names the reference, but not where it stands."""
    pending: list[tuple[tuple[str | int, ...], object]] = [((), schema)]
    while pending:
        path, value = pending.pop()
        if path[-1:] == ("$ref",) and isinstance(value, str):
            if any(part and f"{part}'" in message for part in value.split("#")):
                return path
        elif isinstance(value, dict | list):
            members = value.items() if isinstance(value, dict) else enumerate(value)
            pending += (((*path, key), member) for key, member in members)
    return ()
