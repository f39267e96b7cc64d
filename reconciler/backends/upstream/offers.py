"""Reading an upstream's lists. An item that clients could not take is left out, so that it hides no others."""

from collections.abc import Mapping, Sequence
from typing import Any

from mcp.shared.exceptions import MCPError
from mcp.shared.uri_template import InvalidUriTemplate, UriTemplate
from mcp_types import METHOD_NOT_FOUND
from mcp_types.methods import validate_server_result
from mcp_types.version import LATEST_HANDSHAKE_VERSION, LATEST_MODERN_VERSION
from pydantic import ValidationError

from reconciler.backends.upstream.link import Exchange, Link
from reconciler.backends.upstream.transports import Unavailable
from reconciler.manifest.link import TOOL_NAME
from reconciler.manifest.schemas import schema_problems
from reconciler.model import limits
from reconciler.model.diagnostics import Site
from reconciler.model.upstream import Offer, OfferedList
from reconciler.model.values import Json, clipped, reach

Lists = Mapping[OfferedList, list[Any]]

# Each list's method, the capability that it comes with, and the key of its items.
_LISTS: dict[OfferedList, tuple[str, str, str]] = {
    "tools": ("tools/list", "tools", "name"),
    "prompts": ("prompts/list", "prompts", "name"),
    "resources": ("resources/list", "resources", "uri"),
    "resourceTemplates": ("resources/templates/list", "resources", "uriTemplate"),
}
_ENVELOPE = {"resultType": "complete", "cacheScope": "private", "ttlMs": 0}


async def read_lists(link: Link, headers: Mapping[str, str]) -> tuple[Lists, dict[OfferedList, MCPError]]:
    """The lists that it gave, and why not the others. An error shows that it is alive, and spoils no other list."""
    lists, errors = {}, {}
    for name in _LISTS:
        try:
            lists[name] = await _read(link, name, headers)
        except MCPError as error:
            errors[name] = error
    return lists, errors


async def _read(link: Link, name: OfferedList, headers: Mapping[str, str]) -> list[Any]:
    method, capability, _ = _LISTS[name]
    items: list[Any] = []
    params: Json = {}
    while link.can(capability):
        try:
            page = await link.request(method, params, Exchange(headers))
        except MCPError as error:
            if error.code == METHOD_NOT_FOUND:
                break
            raise
        if not isinstance(page.get(name), list) or page.get("nextCursor") == params.get("cursor", 0):
            raise Unavailable(f"gave no sound answer to {method}")
        items += page[name]
        if len(items) > limits.TOOLS:
            raise Unavailable(f"lists more {name} than the limit of {limits.TOOLS:,}")
        if not page.get("nextCursor"):
            break
        params = {"cursor": page["nextCursor"]}
    return items


def offer_of(lists: Lists, complaints: Sequence[str]) -> Offer:
    sound: dict[OfferedList, dict[str, Json]] = {name: {} for name in _LISTS}
    rejected = list(complaints)
    for name, items in lists.items():
        for item in items:
            key = reach(item, (_LISTS[name][2],))
            if flaw := _flaw(name, item) or (key in sound[name] and "an earlier one has that name"):
                shown = repr(clipped(key, 100)) if isinstance(key, str) else "one"
                rejected.append(f"{shown} of its {name} is left out, as {clipped(flaw, 300)}")
            else:
                sound[name][key] = {field: value for field, value in item.items() if value is not None}
    return Offer(sound, rejected)


def _flaw(name: OfferedList, item: Any) -> str | None:
    try:
        for version in (LATEST_HANDSHAKE_VERSION, LATEST_MODERN_VERSION):
            validate_server_result(_LISTS[name][0], version, {name: [item], **_ENVELOPE})
        if name == "resourceTemplates":
            UriTemplate.parse(item["uriTemplate"])
    except ValidationError as error:
        first = error.errors()[0]
        return f"it is malformed ({'.'.join(map(str, first['loc'][2:]))}: {first['msg']})"
    except InvalidUriTemplate:
        return "it is no URI template that can be matched"
    if name != "tools":
        return None
    if not TOOL_NAME.fullmatch(item["name"]):
        return "a name is at most 128 letters, digits, _, - and ."
    for key in filter(item.get, ("inputSchema", "outputSchema")):
        for problem in schema_problems(item[key], Site("", 0)):
            if problem.severity == "error":
                return f"its {key} is invalid ({problem.message})"
    return None
