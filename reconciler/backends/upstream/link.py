"""One connection to an upstream, in one protocol generation, shared by all callers.

It uses the SDK's transports and dispatcher but not its session, which would reject a whole list for one bad tool, drop
what it does not know, and not say which request a question belongs to.
"""

import asyncio
import contextlib
import contextvars
import itertools
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, Literal, NamedTuple

import anyio
import httpx2
import mcp_types as types
from mcp.shared.dispatcher import CallOptions, DispatchContext
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.shared.inbound import (
    MCP_METHOD_HEADER,
    MCP_NAME_HEADER,
    MCP_PROTOCOL_VERSION_HEADER,
    NAME_BEARING_METHODS,
    encode_header_value,
)
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher
from mcp.shared.subscriptions import SUBSCRIPTION_ID_META_KEY
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, LATEST_HANDSHAKE_VERSION, LATEST_MODERN_VERSION

from reconciler.backends.lifetime import Uses
from reconciler.backends.upstream.transports import POST, TOO_LARGE, Post, Transport, Unavailable
from reconciler.model.errors import first_cause
from reconciler.model.values import Json, reach
from reconciler.widgets.identity import EXTENSION, MIME_TYPE

Generation = Literal["handshake", "stateless"]

APPS: Json = {"extensions": {EXTENSION: {"mimeTypes": [MIME_TYPE]}}}
QUESTIONS = {"elicitation/create": "elicitation", "sampling/createMessage": "sampling", "roots/list": "roots"}

US = {"name": "mcp-reconciler", "version": version("mcp-reconciler")}
# A session serves callers of all kinds. A question that its own caller cannot answer is refused when it comes.
_FOR_ANY_CALLER: Json = APPS | {"elicitation": {"form": {}, "url": {}}, "sampling": {"tools": {}}, "roots": {}}
_UNTIED = (
    "The question cannot be tied to its caller, so it was shown to nobody. This connection is shared: "
    "ask on the call's own HTTP stream, or use protocol 2026-07-28."
)
_DISCOVER_SECONDS = 10
_CLOSE_SECONDS = 3
_MOST_UNREAD = 1000


class NotReceived(Unavailable):
    """The upstream had forgotten our session, so it surely did not act."""


class Interrupted(Unavailable):
    """The request may have been carried out."""


class Unauthorized(Unavailable):
    """Our credentials were refused."""


class Question(NamedTuple):
    method: str
    params: Json
    answer: asyncio.Future[Json]


class Notice(NamedTuple):
    method: str
    params: Json


@dataclass(eq=False)
class Exchange:
    """One request, and all that the upstream says about it before it answers."""

    headers: Mapping[str, str] = field(default_factory=dict)
    party: Hashable | None = None
    """None for our own requests."""
    events: asyncio.Queue[Question | Notice | None] = field(default_factory=asyncio.Queue)
    started: float = field(default_factory=time.monotonic)


class Link:
    def __init__(self, transport: Transport, on_change: Callable[[str, Json], None]) -> None:
        """`on_change` gets the notifications that belong to no call, and `closed` when the link ends."""
        self.generation: Generation = "stateless"
        self.hello: Json = {}
        """The result of `server/discover` or `initialize`."""
        self.failure: str | None = None
        """Why it ended, once it has."""
        self.subscribed: frozenset[str] = frozenset()
        self._version = LATEST_MODERN_VERSION
        self._on_change = on_change
        self._ids = (f"r{number}" for number in itertools.count())
        self._exchanges: dict[object, Exchange] = {}
        self._parties: set[Hashable] = set()
        """Who has ever used it, as far as two."""
        self._uses = Uses()
        self._dispatcher: JSONRPCDispatcher[Any] | None = None
        self._started, self._stop = asyncio.Event(), asyncio.Event()
        # Its own task and context: the SDK throws a transport's failure at whoever entered it.
        self._task = asyncio.create_task(self._run(transport), context=contextvars.Context())

    def can(self, *capability: str) -> bool:
        declared = reach(self.hello, ("capabilities", *capability))
        return declared is True or isinstance(declared, dict)

    def may_be_busy(self, since: float) -> bool:
        """Whether a call that began before then is still running: a server with one thread answers nothing else."""
        return any(each.party is not None and each.started < since for each in self._exchanges.values())

    async def discover(self, headers: Mapping[str, str]) -> bool:
        """Whether the upstream is stateless. If it is not, `initialize` may follow."""
        with contextlib.suppress(MCPError, TimeoutError):
            async with asyncio.timeout(_DISCOVER_SECONDS):
                hello = await self.request("server/discover", {}, Exchange(headers))
            if isinstance(versions := hello.get("supportedVersions"), list) and self._version in versions:
                self.hello = hello
        return bool(self.hello)

    async def initialize(self, headers: Mapping[str, str]) -> None:
        self.generation, self._version = "handshake", ""
        ours = {"protocolVersion": LATEST_HANDSHAKE_VERSION, "capabilities": _FOR_ANY_CALLER, "clientInfo": US}
        self.hello = await self.request("initialize", ours, Exchange(headers))
        if self.hello.get("protocolVersion") not in HANDSHAKE_PROTOCOL_VERSIONS or self._dispatcher is None:
            raise Unavailable("speaks no protocol revision that is known here")
        self._version = self.hello["protocolVersion"]
        await self._dispatcher.notify("notifications/initialized", None, {"headers": self._routing("", {})})

    async def request(self, method: str, params: Json, exchange: Exchange) -> Json:
        """Raises MCPError for the upstream's own error, and Unavailable for any other. Nothing is sent twice."""
        await self._started.wait()
        if self._dispatcher is None or self.failure:
            raise NotReceived(self.failure)
        key, meta = next(self._ids), dict(params.get("_meta", {}))
        if "progressToken" in meta:  # Callers choose theirs, and two may choose the same.
            meta["progressToken"] = key
        if self.generation == "stateless":
            ours = {types.CLIENT_INFO_META_KEY: US, types.CLIENT_CAPABILITIES_META_KEY: APPS}
            meta = ours | meta | {types.PROTOCOL_VERSION_META_KEY: self._version}
        if exchange.party is not None and len(self._parties) < 2:
            self._parties.add(exchange.party)
        options: CallOptions = {"request_id": key, "headers": self._routing(method, params)}
        options["cancel_on_abandon"] = bool(self.hello)
        self._exchanges[key] = exchange
        token = POST.set(post := Post(exchange.headers, key))
        try:
            with contextlib.nullcontext() if method == "subscriptions/listen" else self._uses.one():
                return await self._dispatcher.send_raw_request(method, params | {"_meta": meta}, options)
        except MCPError as error:
            raise await self._explained(error, post) from None
        finally:
            POST.reset(token)
            del self._exchanges[key]

    async def retire(self) -> None:
        await self._uses.none()
        await self.close()

    async def close(self) -> None:
        self._stop.set()
        await asyncio.wait([self._task])

    def _routing(self, method: str, params: Json) -> dict[str, str]:
        headers = {MCP_PROTOCOL_VERSION_HEADER: self._version} if self._version else {}
        if self.generation == "stateless":
            headers[MCP_METHOD_HEADER] = method
            if key := NAME_BEARING_METHODS.get(method):
                headers[MCP_NAME_HEADER] = encode_header_value(params[key])
        return headers

    async def _explained(self, error: MCPError, post: Post) -> Exception:
        """The SDK's own messages may hold the URL."""
        if isinstance(error, SessionNotFoundError):
            return NotReceived("has forgotten its session")
        if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
            return Unavailable("could not be connected to")
        if str(error.__cause__) == TOO_LARGE or error.message.startswith("SSE stream failed"):
            return Unavailable(f"could not be read, or {TOO_LARGE}")
        if isinstance(error, ConnectionClosedError):
            if not post.status and error.__cause__ is None:  # Not HTTP, so the link itself is ending, and will say why.
                await asyncio.wait([self._task], timeout=_CLOSE_SECONDS)
            return Interrupted(self.failure or "dropped the connection")
        # A stateless server gives its own errors with 400 and 404.
        if post.status >= 300 and (post.status not in (400, 404) or (self.generation == "handshake" and self.hello)):
            refusal = (Unauthorized if post.status == 401 else Unavailable)(f"answered {post.status}")
            if post.status == 401 or (post.status == 403 and post.challenge):
                refusal.challenge = post.status, post.challenge or "Bearer"
            return refusal
        return error

    async def _run(self, transport: Transport) -> None:
        try:
            with anyio.CancelScope() as closing:
                async with transport as streams, anyio.create_task_group() as tasks:
                    dispatcher: JSONRPCDispatcher[Any] = JSONRPCDispatcher(*streams)
                    await tasks.start(self._dispatch, dispatcher)
                    self._dispatcher = dispatcher
                    self._started.set()
                    await self._stop.wait()
                    closing.deadline = anyio.current_time() + _CLOSE_SECONDS
                    tasks.cancel_scope.cancel()
        except Exception as error:
            cause = first_cause(error)
            self.failure = str(cause) if isinstance(cause, Unavailable) else f"failed ({type(cause).__name__})"
        finally:
            self.failure = self.failure or "closed the connection"
            self._started.set()
            self._on_change("closed", {})

    async def _dispatch(self, dispatcher: JSONRPCDispatcher[Any], *, task_status: anyio.abc.TaskStatus[None]) -> None:
        await dispatcher.run(self._on_request, self._on_notify, task_status=task_status)
        self._stop.set()

    def _exchange_of(self, context: DispatchContext[Any]) -> Exchange | None:
        """The request that a message is about, if there can be no doubt whose it is."""
        if related := getattr(context.message_metadata, "related_request_id", None):  # In this process.
            return self._exchanges.get(related)
        if (post := POST.get()) and post.status:  # On that request's own stream.
            return self._exchanges.get(post.request_id)
        # A pipe and a GET stream do not say. Even a lone call may overlap what another caller left running.
        calls = (exchange for exchange in reversed(self._exchanges.values()) if exchange.party is not None)
        return next(calls, None) if len(self._parties) == 1 else None

    async def _on_request(self, context: DispatchContext[Any], method: str, params: Mapping[str, Any] | None) -> Json:
        if method == "ping":
            return {}
        if method not in QUESTIONS:
            raise MCPError(types.METHOD_NOT_FOUND, "Method not found")
        if (exchange := self._exchange_of(context)) is None or exchange.party is None:
            raise MCPError(types.INVALID_REQUEST, _UNTIED)
        question = Question(method, dict(params or {}), asyncio.get_running_loop().create_future())
        exchange.events.put_nowait(question)
        return await question.answer

    async def _on_notify(self, context: DispatchContext[Any], method: str, params: Mapping[str, Any] | None) -> None:
        said = dict(params or {})
        if method == "notifications/progress":
            exchange = self._exchanges.get(str(said.get("progressToken")))
        elif method == "notifications/subscriptions/acknowledged":
            exchange = self._exchanges.get(str(reach(said, ("_meta", SUBSCRIPTION_ID_META_KEY))))
        elif method == "notifications/message":
            exchange = self._exchange_of(context)
        else:
            self._on_change(method, said)
            return
        if exchange and exchange.events.qsize() < _MOST_UNREAD:
            exchange.events.put_nowait(Notice(method, said))
