"""The routes of the main port, as an ASGI application."""

import asyncio
import contextlib

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from reconciler.server import assets
from reconciler.server.access import Access
from reconciler.server.auth.gate import Gate
from reconciler.server.endpoint import Endpoint
from reconciler.server.gateway import Gateway
from reconciler.server.preview import Preview
from reconciler.server.responses import refusal
from reconciler.server.webhook import Webhook

_PROBES = ("/healthz", "/readyz")


def main_app(
    gateway: Gateway,
    access: Access,
    gate: Gate,
    webhook: Webhook | None,
    preview: Preview | None,
    leaving: asyncio.Event,
) -> ASGIApp:
    def path_of(request: Request) -> str:
        # A proxy may or may not strip the public prefix, and the prefix may itself be /mcp.
        path: str = request.scope["path"].removesuffix("/")
        if (mount := request.scope.get("root_path")) and path.startswith(f"{mount}/"):
            path = path.removeprefix(mount)
        if access.prefix and not gate.endpoint_at(path) and path.startswith(f"{access.prefix}/"):
            path = path.removeprefix(access.prefix)
        return path

    async def route(request: Request, path: str) -> Response | Endpoint:
        if path in _PROBES:
            return _probe(path, gateway.ready.is_set() and not leaving.is_set())
        if path == "/webhook" and webhook:
            return await webhook.receive(request)
        if path.startswith(assets.PREFIX):
            return await assets.respond(request, path, gateway)
        if refused := await access.check_headers(request):
            return refused
        if preview and (page := await preview.route(request, path)):
            return page
        if not gateway.is_serving and path.startswith("/mcp"):
            return refusal(503, "unavailable", "No revision is being served yet. See `reconciler status`.")
        found = gate.endpoint_at(path) or await gate.route(request, path)
        return found or refusal(404, "not_found", "There is no server here. Each is at /mcp/<name>.")

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        with contextlib.suppress(ClientDisconnect):
            found = await route(request, path := path_of(request))
            if isinstance(found, Endpoint):
                with found.attending(request):
                    await gate.admit(request, found, path, send)
            else:
                await found(scope, receive, send)

    if not access.allowed_origins:
        return app
    return CORSMiddleware(
        app,
        allow_origins=access.allowed_origins,
        allow_methods=["GET", "POST", "DELETE"],
        allow_headers=["*"],
        expose_headers=["Mcp-Session-Id", "WWW-Authenticate"],
    )


def _probe(path: str, ready: bool) -> Response:
    return PlainTextResponse("ok\n") if ready or path == "/healthz" else PlainTextResponse("not ready\n", 503)
