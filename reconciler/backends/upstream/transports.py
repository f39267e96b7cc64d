"""The three ways to reach an upstream, each as the SDK's pair of message streams."""

import contextlib
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any, cast

import anyio
import httpx2
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.client._memory import InMemoryTransport  # What Client(server) uses. It has no public name.
from mcp.client.streamable_http import streamable_http_client
from mcp.server import MCPServer, Server
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter
from pydantic import ValidationError

from reconciler.backends.process import Child
from reconciler.model import limits

Streams = tuple[Any, Any]
Transport = contextlib.AbstractAsyncContextManager[Streams]

TOO_LARGE = f"its reply is past the limit of {limits.mebibytes(limits.REPLY_BYTES)}"

_CONNECT_SECONDS = 10
_KEEP_ALIVE_SECONDS = 1.5  # Under the two seconds after which some servers close one: nothing is sent twice.
_GRACE_SECONDS = 2


class Unavailable(Exception):
    """An upstream could not be asked, or did not answer. The message ends "The upstream …", and holds no secret."""

    challenge: tuple[int, str] | None = None
    """The status and WWW-Authenticate of a refusal."""


@dataclass
class Post:
    """One request's HTTP side. The SDK sends it, and reads all that comes back on it, in its sender's context."""

    headers: Mapping[str, str] = field(default_factory=dict)
    request_id: str | None = None
    status: int = 0
    challenge: str | None = None


POST: ContextVar[Post | None] = ContextVar("post", default=None)


@contextlib.asynccontextmanager
async def over_http(
    url: str, own_headers: Callable[[], Mapping[str, str]], bearer: Callable[[], str | None]
) -> AsyncIterator[Streams]:
    """`own_headers` are for what belongs to no request, such as the GET stream. `bearer` is read at each send."""

    async def before(request: httpx2.Request) -> None:
        post = POST.get()
        request.headers.update(
            {name.encode(): value.encode() for name, value in (post.headers if post else own_headers()).items()}
        )
        if token := bearer():
            request.headers["Authorization"] = f"Bearer {token}"

    async def after(response: httpx2.Response) -> None:
        if post := POST.get():
            post.status, post.challenge = response.status_code, response.headers.get("www-authenticate")
        if not response.headers.get("content-type", "").startswith("text/event-stream"):
            response.stream = _Bounded(response.stream)

    client = httpx2.AsyncClient(
        headers={"User-Agent": "mcp-reconciler", "Accept-Encoding": "identity"},
        cookies=no_cookies(),
        timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
        limits=httpx2.Limits(max_connections=None, keepalive_expiry=_KEEP_ALIVE_SECONDS),
        event_hooks={"request": [before], "response": [after]},
        trust_env=False,
    )
    options: Any = {"max_sse_event_size": limits.REPLY_BYTES, "keep_open_on_network_error": True}
    async with client, streamable_http_client(url, http_client=client, **options) as streams:
        yield streams


def no_cookies() -> CookieJar:
    """One caller's cookie must not go out with another's call."""
    return CookieJar(DefaultCookiePolicy(allowed_domains=[]))


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > limits.REPLY_BYTES:
                raise httpx2.DecodingError(TOO_LARGE)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


@contextlib.asynccontextmanager
async def over_stdio(
    name: str, command: Sequence[str], env: Mapping[str, str], secrets: Collection[str]
) -> AsyncIterator[Streams]:
    """The SDK's own has no bound on a line, and leaves the command running if the server is killed."""
    try:
        child = await Child.start(name, command, env, secrets)
    except (OSError, ValueError) as error:
        raise Unavailable(f"could not be started: {error}") from None
    incoming, read = anyio.create_memory_object_stream[SessionMessage]()
    write, outgoing = anyio.create_memory_object_stream[SessionMessage]()
    try:
        async with incoming, read, write, outgoing, anyio.create_task_group() as tasks:
            tasks.start_soon(_read_lines, child, incoming)
            tasks.start_soon(_write_lines, child, outgoing)
            yield read, write
            tasks.cancel_scope.cancel()
    finally:
        with anyio.CancelScope(shield=True):
            await child.end(_GRACE_SECONDS)


async def _read_lines(child: Child, incoming: ObjectSendStream[SessionMessage]) -> None:
    try:
        while line := await child.receive():
            with contextlib.suppress(ValidationError, anyio.BrokenResourceError):  # Such as a stray print.
                await incoming.send(SessionMessage(jsonrpc_message_adapter.validate_json(line, by_name=False)))
    except ValueError:
        raise Unavailable(f"was stopped, as {TOO_LARGE}") from None
    await child.end(_GRACE_SECONDS)
    raise Unavailable(f"exited with status {child.exit_status}")


async def _write_lines(child: Child, outgoing: ObjectReceiveStream[SessionMessage]) -> None:
    async for each in outgoing:
        await child.send(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode())


def in_process(server: object) -> Transport:
    """Raises TypeError for what is no MCP server."""
    if isinstance(server, MCPServer | Server):
        return InMemoryTransport(server)
    if any(kind.__module__.startswith("fastmcp.") for kind in type(server).__mro__):
        from fastmcp.client.transports import FastMCPTransport
        from fastmcp.client.transports.base import TransportOptions

        just_streams: Any = _streams
        return cast(
            Transport,
            FastMCPTransport(cast(Any, server)).connect_session(
                transport_options=TransportOptions(session_class=just_streams)
            ),
        )
    raise TypeError(f"an upstream must be an MCPServer, a low-level Server or a FastMCP, not {type(server).__name__}")


def _streams(read_stream: Any, write_stream: Any) -> Transport:
    """In place of FastMCP's session, which it would build on these."""
    return contextlib.nullcontext((read_stream, write_stream))
