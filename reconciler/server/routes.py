"""The routes of the main port, as an ASGI application."""

import contextlib

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from reconciler.server.access import Access, refusal
from reconciler.server.endpoint import Endpoint
from reconciler.server.gateway import Gateway
from reconciler.server.webhook import Webhook

_PROBES = ("/healthz", "/readyz")


def main_app(gateway: Gateway, access: Access, only_server: str | None, webhook: Webhook | None) -> ASGIApp:
    def endpoint_at(path: str) -> Endpoint | None:
        if path == "/mcp" and only_server:
            return gateway.endpoints.get(only_server)
        return gateway.endpoints.get(path.removeprefix("/mcp/"))

    async def route(request: Request) -> Response | Endpoint:
        # A proxy may or may not strip the public prefix, and the prefix may itself be /mcp.
        path = request.scope["path"].removesuffix("/")
        if (mount := request.scope.get("root_path")) and path.startswith(f"{mount}/"):
            path = path.removeprefix(mount)
        if access.prefix and not endpoint_at(path):
            path = path.removeprefix(access.prefix) if path.startswith(f"{access.prefix}/") else path
        if path in _PROBES:
            return _probe(path, gateway.ready.is_set())
        if path == "/webhook" and webhook:
            return await webhook.receive(request)
        if refused := await access.check_headers(request):
            return refused
        if not gateway.is_serving and path.startswith("/mcp"):
            return refusal(503, "unavailable", "No revision is being served yet. See `reconciler status`.")
        return endpoint_at(path) or refusal(404, "not_found", "There is no server here. Each is at /mcp/<name>.")

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        with contextlib.suppress(ClientDisconnect):
            found = await route(request)
            if isinstance(found, Endpoint):
                await found.handle(request, access.caller(request), send)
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
