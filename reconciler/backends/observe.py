"""Looking at a running MCP server through an ordinary client. It lists and reads, and calls nothing."""

import asyncio
import contextlib
import logging
from base64 import b64decode
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from urllib.parse import urlsplit

import httpx2
from mcp import Client
from mcp.client.extension import advertise
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError
from mcp_types import TextResourceContents
from pydantic import ValidationError

from reconciler.backends.upstream.transports import Streams, Transport, Unavailable, over_stdio
from reconciler.model import limits
from reconciler.model.errors import UserError, first_cause
from reconciler.model.observed import Content, Observed
from reconciler.model.redaction import redact
from reconciler.model.snapshot import LIST_NAMES, ListName
from reconciler.model.values import Json
from reconciler.widgets.identity import EXTENSION, MIME_TYPE
from reconciler.widgets.listings import named_widget

_REQUEST_SECONDS = 30
_LONGEST_EVENT = 6 * limits.RESOURCE_BYTES  # JSON may take six bytes for one.
_REMEDIES = {
    401: "give a valid token in --bearer-file",
    403: "give a token with more scopes in --bearer-file",
    404: "give the MCP endpoint, such as http://127.0.0.1:8808/mcp/orders",
}


def observe(
    address: str | Sequence[str], token: str | None, resources: Collection[str], env: Mapping[str, str] | None = None
) -> Observed:
    """`address` is a URL, or a command to run. Raises UserError for whatever goes wrong at the other end."""
    shown = _without_credentials(address) if isinstance(address, str) else address[0]
    statuses: list[int] = []
    # What the SDK logs may hold the URL, and comes with a traceback.
    logging.getLogger("mcp").setLevel(logging.CRITICAL)
    try:
        return asyncio.run(_observe(_transport(address, token, env or {}, statuses), shown, token, resources))
    except Exception as error:
        cause = first_cause(error)
        if not isinstance(
            cause, MCPError | Unavailable | httpx2.HTTPError | httpx2.InvalidURL | ValueError | RuntimeError
        ):
            raise
        if statuses and statuses[-1] >= 300:
            remedy = _REMEDIES.get(statuses[-1], "see that it is a working MCP endpoint")
            raise UserError(f"{shown} answered {statuses[-1]}; {remedy}") from None
        remedy = "see that it is a working MCP server" + (
            "" if isinstance(address, str) else ", and give it any variable that it needs with --env"
        )
        raise UserError(f"cannot read {shown} ({_said(cause, token)}); {remedy}") from None


@contextlib.asynccontextmanager
async def _transport(
    address: str | Sequence[str], token: str | None, env: Mapping[str, str], statuses: list[int]
) -> AsyncIterator[Streams]:
    if not isinstance(address, str):
        async with over_stdio(address[0], address, env, env.values()) as streams:
            yield streams
        return

    async def note(response: httpx2.Response) -> None:
        if response.request.method == "POST":
            statuses.append(response.status_code)

    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=_REQUEST_SECONDS, event_hooks={"response": [note]}) as http,
        streamable_http_client(address, http_client=http, max_sse_event_size=_LONGEST_EVENT) as streams,
    ):
        yield streams


async def _observe(transport: Transport, shown: str, token: str | None, wanted: Collection[str]) -> Observed:
    # Some servers show their widgets only to a client that can.
    apps = advertise(EXTENSION, {"mimeTypes": [MIME_TYPE]})
    async with Client(transport, cache=None, read_timeout_seconds=_REQUEST_SECONDS, extensions=[apps]) as client:
        lists = {name: await _list(client, name, name) for name in LIST_NAMES}
        templates = []
        with contextlib.suppress(MCPError):  # Many servers do not know the method.
            templates = [each["uriTemplate"] for each in await _list(client, "resource_templates", "resources")]
        uris = [*map(named_widget, lists["tools"]), *(r["uri"] for r in lists["resources"] if r["uri"] in wanted)]
        contents, unreadable = {}, {}
        for uri in dict.fromkeys(filter(None, uris)):
            try:
                contents[uri] = await _read(client, uri)
            except MCPError as error:
                if type(error) is not MCPError:  # The connection failed, and not this one read.
                    raise
                unreadable[uri] = _said(error, token)
        info = client.server_info
        title, version = (info.title, info.version or None) if info else (None, None)
        return Observed(shown, title, version, client.instructions, lists, templates, contents, unreadable)


async def _list(client: Client, name: str, capability: ListName) -> list[Json]:
    if getattr(client.server_capabilities, capability) is None:
        return []
    items: list[Json] = []
    cursors: dict[str | None, None] = {None: None}
    while True:
        page = await getattr(client, f"list_{name}")(cursor=next(reversed(cursors)))
        items += (item.model_dump(mode="json", by_alias=True, exclude_none=True) for item in getattr(page, name))
        if page.next_cursor is None:
            return items
        if page.next_cursor in cursors or max(len(items), len(cursors)) > limits.TOOLS:
            raise ValueError(f"its list of {name} repeats a page, or is past the limit of {limits.TOOLS:,}")
        cursors[page.next_cursor] = None


async def _read(client: Client, uri: str) -> Content:
    for first in (await client.read_resource(uri)).contents:
        if isinstance(first, TextResourceContents):
            return Content(first.text, first.meta or {})
        data = b64decode(first.blob)
        return Content(data.decode(errors="replace") if first.mime_type == MIME_TYPE else data, first.meta or {})
    return Content("", {})


def _without_credentials(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    except ValueError:
        pass
    raise UserError("this needs the URL of an MCP endpoint, such as http://127.0.0.1:8808/mcp/orders")


def _said(error: BaseException, token: str | None) -> str:
    if isinstance(error, ValidationError):
        return f"a reply is malformed, at {'.'.join(map(str, error.errors()[0]['loc']))}"
    return " ".join(redact(str(error) or type(error).__name__, [token] if token else []).split())[:300]
