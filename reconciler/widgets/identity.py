"""A widget's URI. Hosts cache by URI and nothing invalidates it, so an edit must change the URI."""

from typing import NamedTuple
from urllib.parse import quote

from reconciler.model.values import Json, canonical, digest

MIME_TYPE = "text/html;profile=mcp-app"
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
