"""From a tool and its arguments to a `tools/call` result."""

import asyncio
import json
from typing import Any

from reconciler.backends.call import Call
from reconciler.backends.http import HttpBackend
from reconciler.backends.secrets import Secrets
from reconciler.model.backend import Http, Returns
from reconciler.model.caller import Caller
from reconciler.model.errors import ToolError
from reconciler.model.schema import structured
from reconciler.model.snapshot import Server, Tool
from reconciler.model.template import Template, fill, fill_text
from reconciler.model.values import Json, as_text


class Runner:
    """Holds what outlives a revision: connections and tokens. Create it on the event loop."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._http = HttpBackend()

    async def close(self) -> None:
        await self._http.close()

    async def call(self, server: Server, tool: Tool, arguments: Json, caller: Caller) -> Json:
        try:
            call = Call(server, tool, caller, _checked(tool, arguments), self._secrets)
            async with asyncio.timeout(tool.timeout):
                call.result = await self._run(call)
            return _result(call)
        except TimeoutError:
            return _failure(f"The call did not finish within its timeout of {tool.timeout:g} s.")
        except ToolError as error:
            return _failure(str(error))

    async def _run(self, call: Call) -> Any:
        match call.tool.backend:
            case Http() as http:
                return await self._http.run(http, call)
            case Returns(Template() as text) if len(text.parts) > 1:  # There is no key to drop.
                return fill_text(text, call.lookup)
            case Returns(value):
                return fill({"result": value}, call.lookup).get("result", "")
            case None:
                raise ToolError("This tool has no backend here.")


def _checked(tool: Tool, arguments: Json) -> Json:
    _require_json(arguments, "Invalid arguments: a number is not finite.")
    if mismatch := tool.input_validator.mismatch(arguments):
        raise ToolError(f"Invalid arguments: {mismatch}")
    parameters = tool.parameters
    return parameters.defaults | {name: value for name, value in arguments.items() if parameters.admits(name)}


def _result(call: Call) -> Json:
    tool = call.tool
    _require_json(call.result, "The result holds a value that JSON cannot.")
    content = structured(call.result, has_schema=tool.output_validator is not None)
    if tool.output_validator and (mismatch := tool.output_validator.mismatch(content)):
        raise ToolError(f"The result does not fit the tool's outputSchema: {mismatch}")
    if tool.text is not None:
        text = fill_text(tool.text, call.lookup)
    else:
        text = call.result if isinstance(call.result, str) else as_text(content)
    result: Json = {"content": [{"type": "text", "text": text}], "isError": False, "resultType": "complete"}
    return result if content is None else result | {"structuredContent": content}


def _require_json(value: Any, complaint: str) -> None:
    """`1e999` is read as infinity, which a schema would take for null and no bound would stop."""
    try:
        json.dumps(value, allow_nan=False)
    except (ValueError, TypeError):
        raise ToolError(complaint) from None


def _failure(message: str) -> Json:
    return {"content": [{"type": "text", "text": message}], "isError": True, "resultType": "complete"}
