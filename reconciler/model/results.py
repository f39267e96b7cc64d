"""A tool's value as a `tools/call` result."""

from typing import Any

from reconciler.model.schema import structured
from reconciler.model.snapshot import Tool
from reconciler.model.template import fill_text
from reconciler.model.values import Json, as_text, reach


def result_of(tool: Tool, arguments: Json, value: Any) -> Json:
    content = structured(value, has_schema="outputSchema" in tool.listing)
    if tool.text is not None:
        text = fill_text(tool.text, lambda ref: reach(arguments if ref.source == "args" else value, ref.path))
    else:
        text = value if isinstance(value, str) else as_text(content)
    result: Json = {"content": [{"type": "text", "text": text}], "isError": False}
    return result if content is None else result | {"structuredContent": content}


def examples_of(tool: Tool) -> list[Json]:
    """Each with a name, its arguments, and the result that a client would get, or None."""
    return [
        {
            "name": name or f"Example {number}",
            "arguments": arguments,
            "result": None if value is None else result_of(tool, tool.parameters.defaults | arguments, value),
        }
        for number, (name, arguments, value) in enumerate(tool.examples, 1)
    ]
