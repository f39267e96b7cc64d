"""Upstream MCP servers.

`transports` reaches one, `link` speaks the protocol, `links` opens and reopens, `connection` keeps its lists, and
`relay` carries requests. Here each revision gets the connections that it needs.
"""

import asyncio
from collections.abc import Mapping

from yarl import URL

from reconciler.backends.oauth import Tokens
from reconciler.backends.secrets import Secrets
from reconciler.backends.upstream.connection import Connection, Hooks, Role
from reconciler.backends.upstream.relay import Relay
from reconciler.backends.upstream.transports import Unavailable
from reconciler.model.caller import Caller
from reconciler.model.snapshot import Server, Snapshot
from reconciler.model.upstream import Upstream
from reconciler.model.waiting import wait_at_most

_FIRST_LIST_SECONDS = 2

_Table = dict[tuple[str, str], tuple[str, Connection]]
"""By server and id, each with the address that it was made for."""


class Upstreams:
    def __init__(
        self,
        secrets: Secrets,
        tokens: Tokens,
        supplied: Mapping[str, object],
        hooks: Hooks,
        interval: float,
        judge: str | None,
    ) -> None:
        """`judge` is the URL in --auth-upstream."""
        self.relay = Relay()
        self.judge = judge
        self._secrets, self._tokens, self._supplied = secrets, tokens, supplied
        self._hooks, self._interval = hooks, interval
        self._live: _Table = {}
        self._next: _Table = {}
        self._by_token: dict[str | None, Connection] = {}
        self._retiring: dict[Connection, asyncio.Task[None]] = {}

    def live(self, server: str, upstream: str) -> Connection:
        return self._live[server, upstream][1]

    def judging(self, server: Server) -> list[str]:
        """Those of its upstreams that git puts at the judge's URL."""
        return [name for name, upstream in server.upstreams.items() if self._is_judge(upstream)]

    def for_caller(self, server: Server, upstream: str, caller: Caller) -> Connection:
        """Raises Unavailable."""
        if not self._is_judge(server.upstreams[upstream]):
            return self.live(server.name, upstream)
        if caller.token not in self._by_token:
            raise Unavailable("no longer takes this token")
        return self._by_token[caller.token]

    def open_for(self, token: str | None, server: str, hooks: Hooks) -> Connection:
        """Nothing of git's goes into this one, so no commit can send the token elsewhere, or dress its requests."""
        upstream = Upstream("auth", self.judge)
        connection = Connection(server, upstream, None, self._secrets, self._tokens, hooks, self._interval, "visit")
        if token:
            connection.links.speak_for(token)
        self._by_token[token] = connection
        return connection

    def hand_over(self, old: str, new: str) -> None:
        self._by_token[new] = connection = self._by_token.pop(old)
        connection.links.speak_for(new)
        connection.is_refused = False
        connection.look_now()

    def close_for(self, token: str | None) -> None:
        self._retire(self._by_token.pop(token))

    def prepared(self, server: str, upstream: str) -> Connection:
        """That of the revision that was last prepared, which is the live one except just before a swap."""
        return self._next[server, upstream][1]

    async def prepare(self, snapshot: Snapshot) -> None:
        """Connects to what is new, and waits a moment for its lists, so that most commits are one change to clients."""
        self._next, new = {}, []
        for name, server in snapshot.servers.items():
            for upstream in server.upstreams.values():
                address, old = self._live.get((name, upstream.id), (None, None))
                if (connection := old) is None or address != upstream.address:
                    connection = self._open(name, upstream)
                    connection.offer = old.offer if old else None
                    new.append(connection)
                self._next[name, upstream.id] = upstream.address, connection
        await wait_at_most(_FIRST_LIST_SECONDS, *(connection.looked for connection in new))

    def swap(self) -> None:
        old, self._live = self._live, self._next
        for _, connection in set(old.values()) - set(self._live.values()):
            self._retire(connection)

    async def close(self) -> None:
        self.relay.stop()
        connections = {connection for _, connection in (*self._live.values(), *self._next.values())}
        await asyncio.gather(
            *(connection.close() for connection in {*connections, *self._by_token.values(), *self._retiring})
        )

    def _open(self, server: str, upstream: Upstream) -> Connection:
        hooks, is_judge = self._hooks, self._is_judge(upstream)
        if is_judge:  # What it says to git's credentials must reach no caller.
            hooks = Hooks(hooks.changed, lambda *_: None, lambda *_: frozenset())
        role: Role = "judge" if is_judge else "shared"
        supplied = self._supplied.get(upstream.id)
        return Connection(server, upstream, supplied, self._secrets, self._tokens, hooks, self._interval, role)

    def _retire(self, connection: Connection) -> None:
        self._retiring[connection] = task = asyncio.create_task(connection.retire())
        task.add_done_callback(lambda _: self._retiring.pop(connection))

    def _is_judge(self, upstream: Upstream) -> bool:
        return bool(self.judge and upstream.url) and _plain(self.judge) == _plain(upstream.url)


def _plain(url: str | None) -> str:
    return str(URL(url or "")).removesuffix("/")
