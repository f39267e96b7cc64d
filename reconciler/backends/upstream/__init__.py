"""Upstream MCP servers.

`transports` reaches one, `link` speaks the protocol, `links` opens and reopens, `connection` keeps its lists, and
`relay` carries requests. Here each revision gets the connections that it needs.
"""

import asyncio
import contextlib
from collections.abc import Mapping

from reconciler.backends.oauth import Tokens
from reconciler.backends.secrets import Secrets
from reconciler.backends.upstream.connection import Connection, Hooks
from reconciler.backends.upstream.relay import Relay
from reconciler.model.snapshot import Snapshot

_FIRST_LIST_SECONDS = 2

_Table = dict[tuple[str, str], tuple[str, Connection]]
"""By server and id, each with the address that it was made for."""


class Upstreams:
    def __init__(
        self, secrets: Secrets, tokens: Tokens, supplied: Mapping[str, object], hooks: Hooks, interval: float
    ) -> None:
        self.relay = Relay()
        self._secrets, self._tokens, self._supplied = secrets, tokens, supplied
        self._hooks, self._interval = hooks, interval
        self._live: _Table = {}
        self._next: _Table = {}
        self._retiring: dict[Connection, asyncio.Task[None]] = {}

    def live(self, server: str, upstream: str) -> Connection:
        return self._live[server, upstream][1]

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
                    supplied = self._supplied.get(upstream.id)
                    connection = Connection(
                        name, upstream, supplied, self._secrets, self._tokens, self._hooks, self._interval
                    )
                    connection.offer = old.offer if old else None
                    new.append(connection)
                self._next[name, upstream.id] = upstream.address, connection
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_LIST_SECONDS):
                for connection in new:
                    await connection.looked.wait()

    def swap(self) -> None:
        old, self._live = self._live, self._next
        for _, connection in set(old.values()) - set(self._live.values()):
            self._retiring[connection] = task = asyncio.create_task(connection.retire())
            task.add_done_callback(lambda _, connection=connection: self._retiring.pop(connection))  # type: ignore[misc]

    async def close(self) -> None:
        self.relay.stop()
        connections = {connection for _, connection in (*self._live.values(), *self._next.values())}
        await asyncio.gather(*(connection.close() for connection in {*connections, *self._retiring}))
