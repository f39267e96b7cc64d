"""One server over Streamable HTTP: the SDK's transport, with our refusals before it and its streams in our hands."""

import asyncio
import contextlib

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic_core import from_json
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive, Send

from reconciler.model import limits
from reconciler.model.caller import Caller
from reconciler.model.values import Json
from reconciler.server.access import insufficient_scope, refusal, turned_away
from reconciler.server.body import body_of, too_large
from reconciler.server.client import CALLER_KEY, SESSION_HEADER
from reconciler.server.inflight import InFlight
from reconciler.server.listeners import Listener
from reconciler.server.protocol import TOO_MANY_LISTENERS, McpServer


class Endpoint:
    def __init__(self, mcp: McpServer) -> None:
        self.mcp = mcp
        self._sessions = StreamableHTTPSessionManager(
            mcp, max_request_body_size=limits.REQUEST_BYTES, max_sessions=limits.LISTENERS
        )
        self._in_flight = InFlight()
        self._started = asyncio.Event()
        self._stop = asyncio.Event()

    async def run(self) -> None:
        """Leaving the manager cuts whatever is in flight, so that waits for `stop` and the drain."""
        async with self._sessions.run():
            self._started.set()
            await self._stop.wait()
            await self.drain()

    def stop(self) -> None:
        self._stop.set()

    async def drain(self) -> None:
        """Calls first: a client that loses its stream may give up on its calls too."""
        await self._in_flight.wait()
        self.mcp.listeners.close()

    async def handle(self, request: Request, caller: Caller, send: Send) -> None:
        request.scope[CALLER_KEY] = caller
        self._in_flight.begin(request, self.mcp.catalog.server)
        try:
            await self._started.wait()
            if refused := await self._serve(request, caller, send):
                await refused(request.scope, request.receive, send)
        finally:
            self._in_flight.end(request)

    async def _serve(self, request: Request, caller: Caller, send: Send) -> Response | None:
        if not self.mcp.catalog.server.admits(caller):
            return turned_away(self.mcp.catalog.server, caller)
        if request.method == "GET":
            self._in_flight.end(request)
            return await self._stream(request, caller, send)
        if (body := await body_of(request)) is None:
            return too_large()
        # The SDK would answer 200 with an error inside, but clients ask for more scopes only on a 403.
        method, params = _peek(body)
        if lacking := self.mcp.catalog.lacking(method, params, caller):
            return insufficient_scope(lacking)
        if method == "subscriptions/listen":
            self._in_flight.end(request)
        await self._sessions.handle_request(request.scope, _replaying(body, request.receive), send)
        return None

    async def _stream(self, request: Request, caller: Caller, send: Send) -> Response | None:
        """A handshake client's GET stream. The SDK cannot be asked to end one, so it is told that the client left."""
        listeners, session = self.mcp.listeners, request.headers.get(SESSION_HEADER, "")
        if listeners.closed or (listeners.is_full and not listeners.get(session)):
            return refusal(503, "unavailable", "This server is stopping." if listeners.closed else TOO_MANY_LISTENERS)
        end = asyncio.Event()
        unfinished = False
        with contextlib.ExitStack() as stack:

            async def watched_send(message: Message) -> None:
                nonlocal unfinished
                await send(message)
                unfinished = message["type"] == "http.response.start" or message.get("more_body", False)
                if message.get("status") == 200:
                    stack.enter_context(listeners.stream(session, Listener(caller), end))

            async def until_ended() -> Message:
                await end.wait()
                return {"type": "http.disconnect"}

            stack.callback(asyncio.create_task(_set_on_disconnect(request.receive, end)).cancel)
            await self._sessions.handle_request(request.scope, _replaying(b"", until_ended), watched_send)
        if unfinished:
            await send({"type": "http.response.body"})
        return None


async def _set_on_disconnect(receive: Receive, event: asyncio.Event) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    event.set()


def _peek(body: bytes) -> tuple[str, Json]:
    """The method and params. What is malformed is left for the SDK to refuse."""
    with contextlib.suppress(ValueError):
        match from_json(body):
            case {"method": str(method), "params": dict(params)}:
                return method, params
    return "", {}


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread = [body]

    async def replay() -> Message:
        return {"type": "http.request", "body": unread.pop()} if unread else await receive()

    return replay
