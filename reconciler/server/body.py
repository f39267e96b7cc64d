"""Reading a request's body, up to the limit."""

from starlette.requests import Request
from starlette.responses import Response

from reconciler.model import limits
from reconciler.server.access import refusal


async def body_of(request: Request, limit: int = limits.REQUEST_BYTES) -> bytes | None:
    """None if it is too large."""
    if int(request.headers.get("content-length", 0)) > limit:
        return None
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            return None
    return bytes(body)


def too_large() -> Response:
    why = f"The request body is past the limit of {limits.mebibytes(limits.REQUEST_BYTES)}."
    return refusal(413, "request_too_large", why)
