"""A widget's URI. Hosts cache by URI and nothing invalidates it, so an edit must change the URI."""

from dataclasses import dataclass
from functools import cached_property
from urllib.parse import quote

from reconciler.model.values import Json, canonical, digest
from reconciler.widgets.scan import Facts, of_html

MIME_TYPE = "text/html;profile=mcp-app"
EXTENSION = "io.modelcontextprotocol/ui"


@dataclass(frozen=True, eq=False)
class Page:
    html: str

    @cached_property
    def digest(self) -> str:
        return digest(self.html)

    @cached_property
    def facts(self) -> Facts:
        return of_html(self.html)


def default_uri(authority: str, path: str) -> str:
    return f"ui://{quote(authority, safe='')}/{in_url(path)}"


def in_url(path: str) -> str:
    return quote(path, safe="/@+,=", errors="surrogateescape")


def version(page: Page, meta: Json, head: str = "") -> str:
    """From content alone, so that every replica, on any origin, gives the same. `head` is what is injected."""
    return digest(f"{page.digest}\n{canonical(meta)}{head}")[:16]
