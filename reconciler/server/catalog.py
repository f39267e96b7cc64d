"""What one server answers to lists, reads, prompts and calls, in wire shape. No transport shows here."""

from base64 import b64encode
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from mcp.shared.exceptions import MCPError
from mcp_types import INVALID_PARAMS, INVALID_REQUEST

from reconciler.backends.runner import Runner
from reconciler.model.caller import Caller
from reconciler.model.snapshot import Item, ListName, Resource, Server, Widget, unversioned
from reconciler.model.template import fill_text, reach
from reconciler.model.values import Json
from reconciler.server import paging
from reconciler.server.retained import Retained
from reconciler.widgets.origin import html_with_origin, listing_with_origin

UNCACHED: Json = {"resultType": "complete", "cacheScope": "private", "ttlMs": 0}
_VERSION_TTL_MS = 3_600_000


@dataclass(frozen=True)
class Services:
    """What all servers share."""

    runner: Runner
    origin: str | None
    retain_widgets: int
    catch_up: Callable[[], Awaitable[None]]
    """Waits briefly for the source to be read again."""


class Catalog:
    """Each method takes `self.server` once, before it awaits anything, and so answers from one revision."""

    def __init__(self, server: Server, services: Services) -> None:
        self.server = server
        self._services = services
        self._retained = Retained(services.retain_widgets)

    def swap(self, server: Server) -> None:
        if server is not self.server:
            self._retained.advance(self.server, server)
            self.server = server

    def lacking(self, method: str, params: Json, caller: Caller) -> frozenset[str] | None:
        """The scopes that this request needs, if the caller lacks any."""
        server = self.server
        name, uri = str(params.get("name")), str(params.get("uri"))
        items: list[Item | None] = []
        if method == "tools/call":
            items = [server.tools.get(name)]
        elif method == "prompts/get":
            items = [server.prompts.get(name)]
        elif method in ("resources/read", "resources/subscribe"):
            versions = server.widgets.get(unversioned(uri), ())
            items = [server.resources.get(uri), *([w for w in versions if w.listing["uri"] == uri] or versions)]
            if server.readable(uri, caller):
                return None
        named = [item for item in items if item]
        if not named or any(item.visible_to(caller) for item in named):
            return None
        return server.scopes | named[0].scopes

    def check(self, method: str, params: Json, caller: Caller) -> Server:
        """Over HTTP the endpoint has already refused with a 403, unless a swap came in between."""
        if not self.server.admits(caller) or self.lacking(method, params, caller):
            raise MCPError(INVALID_REQUEST, "insufficient_scope")
        return self.server

    def list(self, name: ListName, cursor: str | None, caller: Caller) -> Json:
        server = self.check(f"{name}/list", {}, caller)
        try:
            items, next_cursor = paging.page(server.listed(name), cursor, caller)
        except (ValueError, RecursionError):
            raise MCPError(INVALID_PARAMS, "Invalid cursor") from None
        return {name: [self._listing(item) for item in items], "nextCursor": next_cursor, **UNCACHED}

    async def call(self, name: str, arguments: Json, caller: Caller) -> Json:
        server = self.check("tools/call", {"name": name}, caller)
        if (tool := server.tools.get(name)) is None:
            raise MCPError(INVALID_PARAMS, f"Unknown tool: {name}")
        return await self._services.runner.call(server, tool, arguments, caller)

    def prompt(self, name: str, arguments: Json, caller: Caller) -> Json:
        if (prompt := self.check("prompts/get", {"name": name}, caller).prompts.get(name)) is None:
            raise MCPError(INVALID_PARAMS, f"Unknown prompt: {name}")
        for argument in prompt.listing.get("arguments", ()):
            if argument.get("required") and argument["name"] not in arguments:
                raise MCPError(INVALID_PARAMS, f"Missing required argument: {argument['name']}")
        text = fill_text(prompt.text, lambda ref: reach(arguments, ref.path))
        messages = [{"role": "user", "content": {"type": "text", "text": text}}]
        return {"description": prompt.listing.get("description"), "messages": messages, "resultType": "complete"}

    async def read(self, uri: str, caller: Caller) -> Json | None:
        found = self._exactly(uri, caller)
        if found is None and uri.startswith("ui://") and uri != unversioned(uri):
            await self._services.catch_up()  # The URI may have come from a replica that is ahead of this one.
            found = self._exactly(uri, caller)
        if (resource := found or self._current_widget(uri, caller)) is None:
            return None
        content = {"uri": uri, "mimeType": resource.listing["mimeType"]}
        if isinstance(resource, Widget):
            content["text"] = html_with_origin(resource.content, self._services.origin)
            content["_meta"] = self._listing(resource).get("_meta")
        elif isinstance(resource.content, str):
            content["text"] = resource.content
        else:
            content["blob"] = b64encode(resource.content).decode()
        cannot_change = isinstance(found, Widget) and uri != unversioned(uri)
        return {"contents": [content], **UNCACHED, "ttlMs": _VERSION_TTL_MS if cannot_change else 0}

    def _exactly(self, uri: str, caller: Caller) -> Resource | None:
        current = self.check("resources/read", {"uri": uri}, caller).readable(uri, caller)
        return current or (self._current_widget(uri, caller) and self._retained.get(uri))

    def _current_widget(self, uri: str, caller: Caller) -> Resource | None:
        base = unversioned(uri)
        return self.server.readable(base, caller) if base in self.server.widgets else None

    def _listing(self, item: Item) -> Json:
        return listing_with_origin(item.listing, self._services.origin) if isinstance(item, Widget) else item.listing
