"""`serve`, put together: a source, the loop, and the ports or the pipe."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from reconciler.backends.runner import Runner
from reconciler.backends.secrets import Secrets
from reconciler.controller.loop import Controller
from reconciler.model.errors import UserError
from reconciler.model.snapshot import Snapshot
from reconciler.plan import Plan
from reconciler.server import port, routes, stdio
from reconciler.server.access import Access, in_url, is_loopback
from reconciler.server.catalog import Services
from reconciler.server.gateway import Gateway


@dataclass(frozen=True)
class Address:
    host: str
    port: int


@dataclass(frozen=True)
class Service:
    controller: Controller
    secrets: Secrets
    access: Access
    retain_widgets: int
    only_server: str | None

    async def over_http(
        self,
        main: Address,
        admin: Address,
        stop: asyncio.Event,
        on_listening: Callable[[str, str], None],
        on_server: Callable[[str, str], None],
    ) -> None:
        """Tells `on_listening` the main and admin URLs, and `on_server` the name and URL of each new server."""
        with (
            port.bind(main.host, main.port, "--port") as main_socket,
            port.bind(admin.host, admin.port, "--admin-port") as admin_socket,
        ):
            bound = _url(main.host, main_socket.getsockname()[1])
            origin = self.access.public_origin or (bound if is_loopback(main.host) else None)
            base = (origin or bound) + self.access.prefix
            on_listening(bound, _url(admin.host, admin_socket.getsockname()[1]))
            async with self._running(origin, lambda name: on_server(name, f"{base}/mcp/{name}")) as gateway:
                main_app = routes.main_app(gateway, self.access, self.only_server)
                admin_app = routes.admin_app(
                    lambda: self.controller.status, self.access, on_loopback=is_loopback(admin.host)
                )
                await asyncio.gather(
                    port.serve(main_app, main_socket, stop, gateway.drain), port.serve(admin_app, admin_socket, stop)
                )

    async def over_stdio(self, stop: asyncio.Event) -> None:
        async with self._running(self.access.public_origin, lambda _: None) as gateway:
            first_pass, stopping = asyncio.create_task(self.controller.sync()), asyncio.create_task(stop.wait())
            await asyncio.wait([first_pass, stopping], return_when=asyncio.FIRST_COMPLETED)
            if stop.is_set():
                return
            if endpoint := gateway.endpoints.get(self.only_server or ""):
                await stdio.serve(endpoint.mcp, stop)
                return
        raise UserError("there is nothing valid to serve; `reconciler validate` says why")

    @contextlib.asynccontextmanager
    async def _running(self, origin: str | None, on_server: Callable[[str], None]) -> AsyncIterator[Gateway]:
        runner = Runner(self.secrets)
        gateway = Gateway(Services(runner, origin, self.retain_widgets, self.controller.catch_up))

        def swap(snapshot: Snapshot, plan: Plan) -> None:
            gateway.swap(snapshot, plan)
            for name, change in plan.servers.items():
                if change.before is None:
                    on_server(name)

        try:
            async with asyncio.TaskGroup() as tasks:
                loop = tasks.create_task(self.controller.run(swap))
                yield gateway
                loop.cancel()
        finally:
            await gateway.close()
            await runner.close()


def _url(host: str, number: int) -> str:
    return f"http://{in_url(host)}:{number}"
