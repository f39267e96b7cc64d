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


def html_with_origin(html: str, origin: str | None) -> str:
    if origin is None:
        return html
    literal = json.dumps(origin).replace("<", "\\u003c")
    script = f"<script>window.__MCP_SERVER_ORIGIN__=window.__RAISIN_SERVER_ORIGIN__={literal};</script>"
    start = prologue.end() if (prologue := _PROLOGUE.match(html)) else 0
    return html[:start] + script + html[start:]


def listing_with_origin(listing: Json, origin: str | None) -> Json:
    if origin is None:
        return listing
    meta = listing.get("_meta", {})
    ui = meta.get("ui", {})
    csp = dict(ui.get("csp", {}))
    for key in ("connectDomains", "resourceDomains"):
        csp[key] = list(dict.fromkeys([*csp.get(key, ()), origin]))
    return {**listing, "_meta": {**meta, "ui": {**ui, "csp": csp}}}
