"""The routes of the main port and of the admin port, as ASGI applications."""

import json
from collections.abc import Callable

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from reconciler.model.status import Status
from reconciler.server.access import Access, is_forwarded, refusal
from reconciler.server.endpoint import Endpoint
from reconciler.server.gateway import Gateway

_PROBES = ("/healthz", "/readyz")


def main_app(gateway: Gateway, access: Access, only_server: str | None) -> ASGIApp:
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
        if refused := await access.check_headers(request):
            return refused
        if not gateway.is_serving and path.startswith("/mcp"):
            return refusal(503, "unavailable", "No revision is being served yet. See `reconciler status`.")
        return endpoint_at(path) or refusal(404, "not_found", "There is no server here. Each is at /mcp/<name>.")

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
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


def admin_app(status: Callable[[], Status], access: Access, *, on_loopback: bool) -> ASGIApp:
    async def route(request: Request) -> Response:
        if refused := await access.check_headers(request):
            return refused
        if not on_loopback or is_forwarded(request):
            return refusal(
                403, "access_denied", "The status names files and servers, so it is served on loopback only."
            )
        if request.scope["path"] != "/status":
            return refusal(404, "not_found", "This is the admin port. It has GET /status.")
        if request.method not in ("GET", "HEAD"):
            return Response(status_code=405, headers={"Allow": "GET, HEAD"})
        return Response(json.dumps(status().to_json()), 200, {"Cache-Control": "no-store"}, "application/json")

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        await (await route(Request(scope, receive)))(scope, receive, send)

    return app


def _probe(path: str, ready: bool) -> Response:
    return PlainTextResponse("ok\n") if ready or path == "/healthz" else PlainTextResponse("not ready\n", 503)
