"""A FastMCP server that does its own OAuth: `python -m tests.support.servers.bank PORT [handshake]`.

It issues tokens to whoever logs in, and also takes `token-of-<name>` until `log_out` is called with it.
"""

import json
import socket
import sys

import uvicorn
from fastmcp import Context, FastMCP
from fastmcp.server.auth import AccessToken, require_scopes
from fastmcp.server.auth.providers.in_memory import InMemoryOAuthProvider
from fastmcp.server.dependencies import get_access_token, get_http_headers
from mcp.server.auth.settings import ClientRegistrationOptions
from starlette.responses import JSONResponse

from tests.support.servers.hosting import of_one_generation

USERS = {"token-of-ada": ("ada", ["admin"]), "token-of-bob": ("bob", [])}


class Provider(InMemoryOAuthProvider):
    async def verify_token(self, token):
        if token in USERS:
            return AccessToken(token=token, client_id=USERS[token][0], scopes=USERS[token][1])
        return await super().verify_token(token)


def bank(url):
    mcp = FastMCP(
        "bank", auth=Provider(base_url=url, client_registration_options=ClientRegistrationOptions(enabled=True))
    )

    @mcp.tool
    def balance() -> dict[str, str]:
        return {"of": get_access_token().client_id, "extra": get_http_headers().get("x-extra", "")}

    @mcp.tool(auth=require_scopes("admin"))
    def close_branch() -> str:
        return "closed"

    @mcp.tool
    def log_out() -> None:
        del USERS[get_access_token().token]

    @mcp.tool
    def admit(token: str) -> None:
        USERS[token] = ("admitted", [])

    @mcp.tool
    async def confirm(ctx: Context) -> dict[str, str]:
        return {"said": (await ctx.elicit("Sure?", str)).data}

    @mcp.tool
    def fail() -> None:
        raise ValueError(f"no good: {get_access_token().token}")

    @mcp.tool
    def transfer() -> None:
        """Its HTTP layer asks for another scope."""

    @mcp.resource("bank://statement")
    def statement() -> str:
        return f"statement of {get_access_token().client_id}"

    inner = of_one_generation(mcp.http_app(), (*sys.argv[2:], None)[0])

    async def app(scope, receive, send):
        if dict(scope.get("headers", ())).get(b"mcp-name") == b"transfer":
            challenge = {"WWW-Authenticate": 'Bearer error="insufficient_scope", scope="pay"'}
            return await JSONResponse({}, 403, challenge)(scope, receive, send)
        return await inner(scope, receive, send)

    return app


if __name__ == "__main__":
    listening = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    app = bank(f"http://127.0.0.1:{(port := listening.getsockname()[1])}")
    print(json.dumps({"port": port}), flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listening])
