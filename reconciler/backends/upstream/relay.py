"""Carrying one request to an upstream, and all that passes until its answer, between any two generations.

A handshake upstream asks its questions mid-call, and a stateless one ends the call with `input_required` and is called
again. Where caller and upstream differ, each side is given what it expects.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Awaitable, Hashable
from dataclasses import dataclass
from typing import Any

import mcp_types as types
from mcp.shared.exceptions import MCPError
from mcp.shared.inbound import mcp_param_headers, x_mcp_header_map

from reconciler.backends.call import Values
from reconciler.backends.client import Client
from reconciler.backends.upstream.connection import Connection
from reconciler.backends.upstream.link import APPS, QUESTIONS, Exchange, Link, Notice, NotReceived, Question
from reconciler.backends.upstream.transports import Unavailable
from reconciler.model import limits
from reconciler.model.values import Json, canonical, map_leaves, reach

_OUR_STATE = "reconciler-parked:"
_OF_A_RETRY = ("inputResponses", "requestState")
_OF_A_CONNECTION = (types.PROTOCOL_VERSION_META_KEY, types.CLIENT_CAPABILITIES_META_KEY, types.LOG_LEVEL_META_KEY)
_ANSWERED = Notice("", {})
_MOST_ROUNDS = 20
_IDLE_ROUND_SECONDS = 0.25


@dataclass(frozen=True)
class Request:
    connection: Connection
    method: str
    params: Json
    """In the upstream's names, with no `_meta`."""
    client: Client
    values: Values
    timeout: float
    """For the upstream's work. The time that a caller takes to answer a question does not count."""

    @property
    def identity(self) -> Hashable:
        """What a retry must have in common with the request that it continues."""
        return self.values.server_name, self.method, canonical(self.params), self.client.caller, self.client.caller.name


class _Conversation:
    """A request that is running at the upstream. It can outlast the handler that began it."""

    def __init__(self, request: Request, retry: Json, seconds: float) -> None:
        self.request = request
        self.seconds_left = seconds
        self.exchange = Exchange(party=request.client.party)
        self.asking: set[asyncio.Task[None]] = set()
        self._use = contextlib.ExitStack()
        self._use.enter_context(request.connection.uses.one())  # Now, before a swap can retire it.
        self.result = asyncio.create_task(self._send(retry))
        self.result.add_done_callback(self._finished)

    async def next_event(self) -> Question | Notice | None:
        """None once there is a result. Raises TimeoutError. The clock stands still while the caller is being asked."""
        if self.asking:
            return await self.exchange.events.get()
        started = time.monotonic()
        try:
            async with asyncio.timeout(self.seconds_left):
                return await self.exchange.events.get()
        finally:
            self.seconds_left -= time.monotonic() - started

    def ask(self, question: Question, answer: Awaitable[Json]) -> None:
        """In a task, since the upstream may go on meanwhile, withdraw the question, or die."""

        async def asking() -> None:
            try:
                _settle(question, await answer)
            except MCPError as error:
                _settle(question, error)
            finally:
                _settle(question, MCPError(types.CONNECTION_CLOSED, "The call has ended."))
                self.asking.discard(task)
                self.exchange.events.put_nowait(_ANSWERED)

        self.asking.add(task := asyncio.create_task(asking()))
        question.answer.add_done_callback(lambda _: task.cancel())

    def _finished(self, result: asyncio.Task[Json]) -> None:
        self._use.close()
        self.exchange.events.put_nowait(None)
        if not result.cancelled():
            result.exception()  # Nobody may be waiting any more.

    async def _send(self, retry: Json) -> Json:
        try:
            return await self._send_once(retry)
        except NotReceived:
            return await self._send_once(retry)

    async def _send_once(self, retry: Json) -> Json:
        request, connection = self.request, self.request.connection
        headers = await connection.links.headers(request.values)
        link = await connection.links.for_caller(is_stateless=request.client.is_stateless)
        if link.generation == "handshake" and retry:  # Sending it on would run the call a second time.
            raise _not_parked()
        if link.generation == "stateless" and request.method == "tools/call" and connection.offer:
            schema = connection.offer.lists["tools"].get(request.params["name"], {}).get("inputSchema")
            headers |= mcp_param_headers(x_mcp_header_map(schema), request.params["arguments"])
        self.exchange.headers = headers
        try:
            return await link.request(
                request.method, request.params | retry | {"_meta": _meta(request.client, link)}, self.exchange
            )
        except Unavailable as error:
            connection.links.after_failure(link, error)
            connection.look_now()
            raise


@dataclass
class _Parked:
    conversation: _Conversation
    question: Question
    expiry: asyncio.TimerHandle


class Relay:
    def __init__(self) -> None:
        self._parked: dict[str, _Parked] = {}
        """Calls of stateless callers that a handshake upstream is holding open for an answer."""
        self._stopping = asyncio.Event()

    async def forward(self, request: Request) -> Json:
        """Raises Unavailable, ToolError, TimeoutError, or the upstream's own MCPError."""
        try:
            result = await self._rounds(request)
        except MCPError as error:
            raise MCPError(error.code, *_redacted([error.message, error.data], request)) from None
        meta = result.pop("_meta", None)
        # The SDK adds our own name.
        if isinstance(meta, dict) and (meta := {k: v for k, v in meta.items() if k != types.SERVER_INFO_META_KEY}):
            result["_meta"] = meta
        return {"resultType": "complete", **(_redacted(result, request) if result.get("isError") else result)}

    def stop(self) -> None:
        """No answer can reach a server that has stopped listening, so each call that waits for one fails now."""
        self._stopping.set()
        for state in list(self._parked):
            self._abandon(state)

    async def _rounds(self, request: Request) -> Json:
        client = request.client
        retry = {key: client.params[key] for key in _OF_A_RETRY if client.is_stateless and client.params.get(key)}
        if resumes(retry):
            return await self._resume(request, retry)
        seconds = request.timeout
        for _ in range(_MOST_ROUNDS):
            conversation = _Conversation(request, retry, seconds)
            result = await self._attend(conversation, client)
            if client.is_stateless or result.get("resultType") != "input_required":
                return result
            retry, seconds = await self._answers(result, client), conversation.seconds_left
        raise Unavailable(f"asked for input more than {_MOST_ROUNDS} times")

    async def _attend(self, conversation: _Conversation, client: Client) -> Json:
        """Passes on what the upstream says, until it has a result or a stateless caller must be asked."""
        try:
            while event := await conversation.next_event():
                if isinstance(event, Notice):
                    await _tell(client, event)
                elif refusal := _cannot_answer(client, event.method, event.params) or self._cannot_wait(client):
                    _settle(event, refusal)
                elif client.is_stateless:
                    return self._park(conversation, event)
                else:
                    conversation.ask(event, self._ask(client, event.method, event.params))
        except BaseException:
            _give_up(conversation)
            raise
        if withdrawn := list(conversation.asking):
            _give_up(conversation)
            await asyncio.wait(withdrawn)  # So that the caller is told before its stream ends.
        if conversation.result.cancelled():
            raise Unavailable("was disconnected")
        return dict(conversation.result.result())

    async def _ask(self, client: Client, method: str, params: Json) -> Json:
        answer, stop = asyncio.ensure_future(client.ask(method, params)), asyncio.create_task(self._stopping.wait())
        try:
            await asyncio.wait([answer, stop], return_when=asyncio.FIRST_COMPLETED)
        finally:
            stop.cancel()
            if answer.cancel():
                await asyncio.wait([answer])
        if answer.cancelled():
            raise _stopping()
        return answer.result()

    async def _answers(self, result: Json, client: Client) -> Json:
        """A stateless upstream's questions, put to a handshake caller, as the params of the retry."""
        answers = {}
        for key, asked in (result.get("inputRequests") or {}).items():
            method, params = asked.get("method"), asked.get("params") or {}
            if refusal := _cannot_answer(client, method, params):
                raise refusal
            answers[key] = await self._ask(client, method, params)
        if not answers:
            await asyncio.sleep(_IDLE_ROUND_SECONDS)
        retry = {"inputResponses": answers, "requestState": result.get("requestState")}
        return {key: value for key, value in retry.items() if value}

    def _cannot_wait(self, client: Client) -> MCPError | None:
        if self._stopping.is_set():
            return _stopping()
        if client.is_stateless and len(self._parked) >= limits.PARKED_CALLS:
            return MCPError(types.INTERNAL_ERROR, f"The limit of {limits.PARKED_CALLS:,} waiting questions is reached.")
        return None

    def _park(self, conversation: _Conversation, question: Question) -> Json:
        state = _OUR_STATE + secrets.token_urlsafe()
        expiry = asyncio.get_running_loop().call_later(limits.ANSWER_SECONDS, self._abandon, state)
        self._parked[state] = _Parked(conversation, question, expiry)
        asked = {"method": question.method, "params": {k: v for k, v in question.params.items() if k != "_meta"}}
        return {"resultType": "input_required", "inputRequests": {"question": asked}, "requestState": state}

    async def _resume(self, request: Request, retry: Json) -> Json:
        parked = self._parked.get(retry["requestState"])
        if parked is None or parked.conversation.request.identity != request.identity:
            raise _not_parked()
        self._parked.pop(retry["requestState"]).expiry.cancel()
        if isinstance(answer := reach(retry, ("inputResponses", "question")), dict):
            _settle(parked.question, answer)
        elif not parked.question.answer.done():
            return self._park(parked.conversation, parked.question)
        return await self._attend(parked.conversation, request.client)

    def _abandon(self, state: str) -> None:
        parked = self._parked.pop(state)
        parked.expiry.cancel()
        _settle(parked.question, MCPError(types.REQUEST_TIMEOUT, "The caller did not answer."))
        _give_up(parked.conversation)


def resumes(params: Json) -> bool:
    """Whether a request goes on with a call that is parked here, and so can start none."""
    return str(params.get("requestState")).startswith(_OUR_STATE)


def _give_up(conversation: _Conversation) -> None:
    """Cancels the request at the upstream, and leaves no question of its waiting."""
    conversation.result.cancel()
    for task in conversation.asking:
        task.cancel()
    while not conversation.exchange.events.empty():
        if isinstance(event := conversation.exchange.events.get_nowait(), Question):
            _settle(event, MCPError(types.CONNECTION_CLOSED, "The call has ended."))


def _meta(client: Client, link: Link) -> Json:
    meta = {key: value for key, value in (client.params.get("_meta") or {}).items() if key not in _OF_A_CONNECTION}
    if link.generation == "handshake":
        meta.pop(types.CLIENT_INFO_META_KEY, None)
        return meta
    theirs = {name: client.capabilities[name] for name in QUESTIONS.values() if name in client.capabilities}
    level = {types.LOG_LEVEL_META_KEY: client.log_level} if client.log_level else {}
    return meta | level | {types.CLIENT_CAPABILITIES_META_KEY: APPS | theirs}


def _cannot_answer(client: Client, method: str, params: Json) -> MCPError | None:
    declared = client.capabilities.get(QUESTIONS.get(method, ""))
    if (
        declared is None
        or (params.get("mode") == "url" and "url" not in declared)
        or (params.get("tools") and "tools" not in declared)
    ):
        return MCPError(types.INVALID_REQUEST, f"The client does not support this {method}.")
    return None


async def _tell(client: Client, notice: Notice) -> None:
    with contextlib.suppress(ValueError, KeyError):  # A malformed one is dropped.
        if notice.method == "notifications/message":
            await client.log(notice.params)
        elif notice.method == "notifications/progress":
            told = types.ProgressNotificationParams.model_validate(notice.params)
            await client.progress(told.progress, told.total, told.message)


def _settle(question: Question, outcome: Json | MCPError) -> None:
    if question.answer.done():  # The upstream has withdrawn it.
        return
    if isinstance(outcome, MCPError):
        question.answer.set_exception(outcome)
    else:
        question.answer.set_result(outcome)


def _redacted(value: Any, request: Request) -> Any:
    redact = request.connection.links.redact
    return map_leaves(value, lambda leaf: redact(leaf, request.values) if isinstance(leaf, str) else leaf)


def _stopping() -> MCPError:
    return MCPError(types.INTERNAL_ERROR, "The server is stopping, and can take no answer.")


def _not_parked() -> MCPError:
    message = "No call is waiting for this answer: it has expired, or is held by another replica. It was not run again."
    return MCPError(types.INVALID_PARAMS, message)
