"""The servers that are live, and the one place where a revision is swapped in."""

import asyncio

from reconciler.model.snapshot import Snapshot
from reconciler.plan import Plan
from reconciler.server.catalog import Services
from reconciler.server.endpoint import Endpoint
from reconciler.server.protocol import McpServer


class Gateway:
    def __init__(self, services: Services) -> None:
        self.endpoints: dict[str, Endpoint] = {}
        self.is_ready = False
        self._services = services
        self._running: dict[Endpoint, asyncio.Task[None]] = {}
        """Those that are live, and those of removed servers until their last call ends."""

    def swap(self, snapshot: Snapshot, plan: Plan) -> None:
        """Never awaits, so no request sees part of a revision, and no client is told before it can see."""
        for name in self.endpoints.keys() - snapshot.servers.keys():
            self.endpoints.pop(name).stop()
        for name, server in snapshot.servers.items():
            if name in self.endpoints:
                self.endpoints[name].mcp.swap(server, plan.servers.get(name))
            else:
                self.endpoints[name] = self._start(Endpoint(McpServer(server, self._services)))
        self.is_ready = True

    async def drain(self) -> None:
        """Let the calls in flight finish, then end every stream."""
        await asyncio.gather(*(endpoint.drain() for endpoint in self._running))

    async def close(self) -> None:
        """At once: drain first, to lose nothing."""
        tasks = list(self._running.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _start(self, endpoint: Endpoint) -> Endpoint:
        self._running[endpoint] = task = asyncio.create_task(endpoint.run())
        task.add_done_callback(lambda _: self._running.pop(endpoint))
        return endpoint
