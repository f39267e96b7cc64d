"""Warnings for what MCP allows and real hosts reject. Some hosts drop every tool of a server for one such tool."""

import re
from collections.abc import Iterator

from reconciler.model.diagnostics import Problem, Site
from reconciler.model.schema import COMBINATORS, subschemas
from reconciler.model.values import Json

_LONGEST_NAMES = 60
_ARGUMENT_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def of_name(server: str, name: str, site: Site) -> Iterator[Problem]:
    if (length := len(server) + len(name)) > _LONGEST_NAMES:
        message = (
            f"{server!r} and {name!r} make {length} characters, and some hosts allow {_LONGEST_NAMES}; shorten one"
        )
        yield Problem(site, "long-name", message, "warning")
    if "." in name:
        yield Problem(site, "unportable-name", "some hosts reject a tool with . in its name; use _ or -", "warning")


def of_input(schema: Json, site: Site) -> Iterator[Problem]:
    """Hosts hand this schema to a model's API, which takes less than JSON Schema does."""
    for keyword in COMBINATORS:
        if keyword in schema:
            message = (
                f"some hosts reject {keyword} at the top of inputSchema; move it into a property, or split the tool"
            )
            yield Problem(site.at(keyword), "root-combinator", message, "warning")
    for name in schema.get("properties", ()):
        if not _ARGUMENT_NAME.fullmatch(name):
            message = f"some hosts reject an argument named {name[:80]!r}; use at most 64 letters, digits, _, - and ."
            yield Problem(site.at("properties", name), "unportable-name", message, "warning")
    parts = list(subschemas(schema))
    if ref := next((site.at(*steps, "$ref") for steps, part in parts if "$ref" in part), None):
        message = "some hosts follow no $ref; write each schema in place, or share it with a YAML anchor"
        yield Problem(ref, "local-ref", message, "warning")
    for steps, part in parts:
        if "array" in part.get("type", ()) and "items" not in part:
            message = "some hosts reject an array with no items; say what it holds"
            yield Problem(site.at(*steps, "type"), "array-without-items", message, "warning")
