"""A widget's URI. Hosts cache by URI and nothing invalidates it, so an edit must change the URI."""

from typing import NamedTuple
from urllib.parse import quote

from reconciler.model.template import reach
from reconciler.model.values import Json, canonical, digest

MIME_TYPE = "text/html;profile=mcp-app"
FLAT_URI_KEY = "ui/resourceUri"
EXTENSION = "io.modelcontextprotocol/ui"


class Page(NamedTuple):
    html: str
    digest: str

    @classmethod
    def of(cls, html: str) -> "Page":
        return cls(html, digest(html))


def default_uri(authority: str, path: str) -> str:
    return f"ui://{quote(authority, safe='')}/{quote(path, safe='/@+,=', errors='surrogateescape')}"


def version(page: Page, meta: Json) -> str:
    """From content alone, so that every replica, on any origin, gives the same."""
    return digest(f"{page.digest}\n{canonical(meta)}")[:16]


def with_ui(meta: Json, ui: Json) -> Json:
    theirs = meta.get("ui")
    return {**meta, "ui": {**theirs, **ui} if isinstance(theirs, dict) else ui} if ui else meta


def with_widget(tool: Json, uri: str) -> Json:
    """A tool's listing, bound to this URI under the current key and the older flat one."""
    return tool | {"_meta": with_ui(tool.get("_meta", {}), {"resourceUri": uri}) | {FLAT_URI_KEY: uri}}


def named_widget(tool: Json) -> str | None:
    """The URI in any server's listing of a tool, under either key."""
    uris = (reach(tool, ("_meta", "ui", "resourceUri")), reach(tool, ("_meta", FLAT_URI_KEY)))
    return next((uri for uri in uris if isinstance(uri, str)), None)
