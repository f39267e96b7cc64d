"""The `http` backend."""

from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from pydantic_core import from_json

from reconciler.backends import request
from reconciler.backends.call import Call
from reconciler.backends.oauth import Tokens
from reconciler.backends.transport import Reply, Transport
from reconciler.model.backend import Http
from reconciler.model.errors import ToolError
from reconciler.model.redaction import redact

_SHOWN_OF_AN_ERROR = 500


class HttpBackend:
    def __init__(self, transport: Transport, tokens: Tokens) -> None:
        self._transport = transport
        self._tokens = tokens

    async def run(self, http: Http, call: Call) -> Any:
        outgoing = request.build(http, call)
        token = http.oauth2 and await self._tokens.get(http.oauth2, call)
        if token:
            outgoing.headers["Authorization"] = f"Bearer {token.value}"
        reply = await self._transport.send(outgoing)
        if not reply.ok:
            if token and reply.status == 401:
                token.renew_at = 0
            # Redacted before it is cut, or the cut could leave most of a secret unrecognised.
            start = redact(reply.text, call.sent_secrets).strip()[:_SHOWN_OF_AN_ERROR]
            raise ToolError(f"The backend answered {reply.status}" + (f": {start}" if start else "."))

        body = _body(reply, expects_json=http.select is not None or "outputSchema" in call.tool.listing)
        if http.select is None:
            return body
        whole = {"status": reply.status, "headers": reply.headers, "links": reply.links, "body": body}
        try:
            return jmespath.search(http.select, whole)
        except (JMESPathError, TypeError, ValueError) as error:
            raise ToolError(f"The tool's select failed on the backend's reply ({type(error).__name__}).") from None


def _body(reply: Reply, *, expects_json: bool) -> Any:
    says_json = reply.content_type.endswith(("/json", "+json"))
    if reply.text.strip() and (says_json or expects_json):
        try:
            return from_json(reply.text, allow_inf_nan=False)
        except ValueError:
            if says_json:
                raise ToolError("The backend's reply is not the JSON that its Content-Type says.") from None
    return reply.text
