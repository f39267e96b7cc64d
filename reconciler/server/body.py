"""Reading a request's body, up to the limit."""

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message

from reconciler.model import limits
from reconciler.server.headers import headers_of
from reconciler.server.responses import refusal


async def body_of(request: Request, limit: int = limits.REQUEST_BYTES) -> bytes | None:
    """None if it is too large."""
    if int(headers_of(request).get(b"content-length", 0)) > limit:
        return None
    body = bytearray()
    message: Message = {"more_body": True}
    while message.get("more_body"):
        if (message := await request.receive())["type"] == "http.disconnect":
            raise ClientDisconnect
        body += message.get("body", b"")
        if len(body) > limit:
            return None
    return bytes(body)


def too_large() -> Response:
    why = f"The request body is past the limit of {limits.mebibytes(limits.REQUEST_BYTES)}."
    return refusal(413, "request_too_large", why)
