"""Under `--auth-upstream`, each token has its own connection to the upstream, and its own view of the server."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from mcp.shared.subscriptions import ResourceUpdated

from reconciler.backends.upstream import Upstreams
from reconciler.backends.upstream.connection import Connection, Hooks
from reconciler.manifest.overlay import for_one_caller
from reconciler.model import limits
from reconciler.model.caller import Caller
from reconciler.model.snapshot import Server, Snapshot
from reconciler.plan import ServerPlan, plan
from reconciler.server.auth.verdicts import CannotJudge
from reconciler.server.listeners import Listener, Listeners
from reconciler.server.remote import remote_resource

_IDLE_SECONDS = 300
_SWEEP_SECONDS = 1


@dataclass
class _Visit:
    connection: Connection
    view: Server
    used_at: float = field(default_factory=time.monotonic)


class Visits:
    def __init__(self, upstreams: Upstreams, live: Callable[[], tuple[Server, Listeners]]) -> None:
        """`live` gives the one server, as it is without this upstream's lists."""
        self._upstreams = upstreams
        self._live = live
        self._visits: dict[str | None, _Visit] = {}
        """By token. Anonymous callers share one."""

    def view(self, server: Server, caller: Caller) -> Server:
        visit = self._visits.get(caller.token)
        return visit.view if visit else self._view(server, None)

    async def enter(self, caller: Caller) -> None:
        """Once its token has been accepted. Returns when the upstream has given its lists, or failed to."""
        if (visit := self._visits.get(token := caller.token)) is None:
            self._make_room()
            server, _ = self._live()
            hooks = Hooks(partial(self._relisted, token), partial(self._updated, token), partial(self._wanted, token))
            connection = self._upstreams.open_for(token, server.name, hooks)
            visit = self._visits[token] = _Visit(connection, self._view(server, None))
        visit.used_at = time.monotonic()
        await visit.connection.looked.wait()

    async def still_answers(self, token: str) -> bool:
        return token in self._visits and await self._visits[token].connection.answers()

    def swap(self) -> Callable[[Caller], ServerPlan | None]:
        """After the server has changed. Gives what that means to each caller."""
        plans = {token: self._renew(visit) for token, visit in self._visits.items()}
        return lambda caller: plans.get(caller.token)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            for token, visit in self._unheard().items():
                if time.monotonic() - visit.used_at > _IDLE_SECONDS:
                    self._end(token)
            for token in [token for token, visit in self._visits.items() if token and visit.connection.is_refused]:
                for listener in self._listeners(token):
                    listener.end_stream()
                self._end(token)

    def _make_room(self) -> None:
        if len(self._visits) >= limits.UPSTREAM_TOKENS:
            if not (unheard := self._unheard()):
                raise CannotJudge(f"This server is at its limit of {limits.UPSTREAM_TOKENS:,} tokens in use.")
            self._end(min(unheard, key=lambda token: unheard[token].used_at))

    def _end(self, token: str | None) -> None:
        del self._visits[token]
        self._upstreams.close_for(token)

    def _unheard(self) -> dict[str | None, _Visit]:
        """Those with no stream open."""
        streaming = {listener.caller.token for listener in self._live()[1] if listener.stream} if self._visits else ()
        return {token: visit for token, visit in self._visits.items() if token not in streaming}

    def _listeners(self, token: str | None) -> list[Listener]:
        return [listener for listener in self._live()[1] if listener.caller.token == token]

    def _view(self, server: Server, visit: _Visit | None) -> Server:
        return for_one_caller(server, self._upstreams.judging(server), visit.connection.offer if visit else None)

    def _renew(self, visit: _Visit) -> ServerPlan | None:
        server, _ = self._live()
        before, visit.view = visit.view, self._view(server, visit)
        return plan(*(Snapshot("", {server.name: each}) for each in (before, visit.view))).servers.get(server.name)

    def _relisted(self, token: str | None) -> None:
        if (visit := self._visits.get(token)) and (planned := self._renew(visit)):
            self._live()[1].notify(lambda caller: planned if caller.token == token else None)

    def _wanted(self, token: str | None, *_: str) -> frozenset[str]:
        return frozenset(
            uri for each in self._listeners(token) for uri in each.uris if self._may_read(each.caller, uri)
        )

    def _updated(self, token: str | None, _server: str, _upstream: str, uri: str) -> None:
        for listener in self._listeners(token):
            if uri in listener.uris and self._may_read(listener.caller, uri):
                listener.tell(ResourceUpdated(uri))

    def _may_read(self, caller: Caller, uri: str) -> bool:
        view = self.view(self._live()[0], caller)
        remote = remote_resource(view, uri)
        return remote is not None and remote.upstream in self._upstreams.judging(view) and remote.visible_to(caller)
