"""Telling a widget where its server is, and letting it connect there."""

import json
import re

from reconciler.model.values import Json

# All that may come before a page's first script without changing how it is parsed.
_TAG_REST = r"""(?=[\s>])(?:"[^"]*+"|'[^']*+'|[^>"'])*+>"""
_PROLOGUE = re.compile(
    rf"(?:(?:\s++|<!-->|<!--->|<!--.*?-->)*+(?:<\?[^>]*+>|<!doctype[^>]*+>|<html{_TAG_REST}|<head{_TAG_REST}))*+",
    re.IGNORECASE | re.DOTALL,
)
_SCRIPT_START = "<script>window.__MCP_SERVER_ORIGIN__=window.__RAISIN_SERVER_ORIGIN__="
_SCRIPT = re.compile(rf'{re.escape(_SCRIPT_START)}"([^"]*)";</script>')
_GIVEN_THE_ORIGIN = ("connectDomains", "resourceDomains")


def html_with_origin(html: str, origin: str | None) -> str:
    if origin is None:
        return html
    literal = json.dumps(origin).replace("<", "\\u003c")
    start = _prologue_end(html)
    return f"{html[:start]}{_SCRIPT_START}{literal};</script>{html[start:]}"


def html_without_origin(html: str) -> tuple[str, str | None]:
    """A served page as it was committed, and the origin that had been put in it."""
    start = _prologue_end(html)
    if script := _SCRIPT.match(html, start):
        return html[:start] + html[script.end() :], script[1]
    return html, None


def listing_with_origin(listing: Json, origin: str | None) -> Json:
    if origin is None:
        return listing
    meta = listing.get("_meta", {})
    ui = meta.get("ui", {})
    csp = dict(ui.get("csp", {}))
    for key in _GIVEN_THE_ORIGIN:
        csp[key] = list(dict.fromkeys([*csp.get(key, ()), origin]))
    return {**listing, "_meta": {**meta, "ui": {**ui, "csp": csp}}}


def meta_without_origin(meta: Json, origin: str) -> Json:
    """A widget's `_meta` less this origin and whatever is then empty, with the other origins sorted."""
    if not isinstance(ui := meta.get("ui"), dict):
        return meta
    if isinstance(csp := ui.get("csp"), dict):
        lists = {
            key: sorted(set(map(str, origins)) - ({origin} if key in _GIVEN_THE_ORIGIN else set()))
            for key, origins in csp.items()
            if isinstance(origins, list)
        }
        ui = _filled(ui, "csp", {key: value for key, value in (csp | lists).items() if value})
    return _filled(meta, "ui", ui)


def _filled(mapping: Json, key: str, value: Json) -> Json:
    return {**mapping, key: value} if value else {name: each for name, each in mapping.items() if name != key}


def _prologue_end(html: str) -> int:
    return prologue.end() if (prologue := _PROLOGUE.match(html)) else 0
