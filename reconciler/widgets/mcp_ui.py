"""MCP-UI's three kinds of delivery: a page that shows each in an Apps host, and the resource that a result embeds."""

import re
from collections.abc import Iterable
from html import escape

from reconciler.model.snapshot import Embedding, Widget
from reconciler.model.values import Json
from reconciler.widgets.identity import Page
from reconciler.widgets.inject import as_committed, head, injected, prepended
from reconciler.widgets.origin import Location, html_with_origin

_RENDER_DATA = "mcpui.dev/ui-initial-render-data"
_FRAME_HEIGHT = 480


def framed(url: str, permissions: Iterable[str]) -> tuple[Page, Embedding]:
    allowed = "; ".join(feature(name) for name in permissions)
    style = f"display: block; width: 100%; height: {_FRAME_HEIGHT}px; border: 0"
    frame = f'<iframe src="{escape(url)}" allow="{allowed}" title="Widget" style="{style}"></iframe>'
    page = f'<!doctype html>\n<html><head></head><body style="margin: 0">\n{frame}\n</body></html>\n'
    return Page(page), Embedding("text/uri-list", url)


def remote_dom(script: str, framework: str) -> tuple[Page, Embedding]:
    """The script starts on the page's first line, so that an error has the same line in both."""
    inert = re.sub(r"<(?=/script|!--)", r"\\x3C", script, flags=re.IGNORECASE)
    start = '<!doctype html><html><head></head><body style="margin: 16px; font: 14px system-ui, sans-serif">'
    run = f'<script>(function (root) {{{inert}\n}})(document.getElementById("root"));</script>'
    page = f'{start}<div id="root" data-framework="{framework}"></div>{run}</body></html>\n'
    return Page(page), Embedding(f"application/vnd.mcp-ui.remote-dom+javascript; framework={framework}", script)


def feature(permission: str) -> str:
    """Its name in an iframe's `allow`."""
    return re.sub("(?=[A-Z])", "-", permission).lower()


def with_embedded(result: Json, widget: Widget, arguments: Json, location: Location | None) -> Json:
    """Such a host sends a widget no result, so the resource carries it."""
    mime_type, text = widget.embedding or ("text/html", html_with_origin(_for_mcp_ui(widget.content), location))
    output = {key: result[key] for key in ("content", "structuredContent") if key in result}
    meta = widget.listing.get("_meta", {}) | {_RENDER_DATA: {"toolInput": arguments, "toolOutput": output}}
    resource = {"uri": widget.listing["uri"], "mimeType": mime_type, "text": text, "_meta": meta}
    return result | {"content": [*result.get("content", ()), {"type": "resource", "resource": resource}]}


def _for_mcp_ui(html: str) -> str:
    """A widget that speaks MCP-UI needs no bridge there, and one that uses our helper needs another line."""
    found = injected(html)
    return prepended(as_committed(html), head(found.base, "embedded-view" if found.helper == "view" else None))
