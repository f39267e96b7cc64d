"""An upstream with all that the official conformance suite asks of a server."""

import asyncio
import base64
import re
import secrets
import warnings

import mcp_types as types
from mcp.server import Server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.exceptions import MCPError
from mcp.shared.subscriptions import PromptsListChanged, ToolsListChanged

from tests.support.servers.hosting import host

BYTES = base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()
IMAGE = {"type": "image", "data": BYTES, "mimeType": "image/png"}
FRESH = {"resultType": "complete", "cacheScope": "private", "ttlMs": 0}
SIGNED = secrets.token_hex()
STRING = {"type": "string"}


def text(said):
    return {"type": "text", "text": said}


def embedded(uri):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Embedded."}}


def holding(**properties):
    return {"type": "object", "properties": properties}


def form(**properties):
    return {"method": "elicitation/create", "params": {"message": "Say.", "requestedSchema": holding(**properties)}}


def titled(*values):
    return [{"const": value, "title": value.title()} for value in values]


SAMPLE = {
    "method": "sampling/createMessage",
    "params": {"messages": [{"role": "user", "content": text("Hi")}], "maxTokens": 9},
}
ROOTS = {"method": "roots/list", "params": {}}
NAME = form(name=STRING)
CONTENT = {
    "test_simple_text": [text("Simple.")],
    "test_image_content": [IMAGE],
    "test_audio_content": [{"type": "audio", "data": BYTES, "mimeType": "audio/wav"}],
    "test_embedded_resource": [embedded("test://embedded-resource")],
    "test_multiple_content_types": [text("Several:"), IMAGE, embedded("test://mixed-content-resource")],
    "test_reconnection": [text("Still here.")],
    "json_schema_2020_12_tool": [text("Taken.")],
    "test_custom_headers": [text("Taken.")],
}
FORMS = {
    "test_elicitation": holding(username=STRING, email=STRING),
    "test_elicitation_sep1034_defaults": holding(
        name=STRING | {"default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status=STRING | {"enum": ["active", "inactive", "pending"], "default": "active"},
        verified={"type": "boolean", "default": True},
    ),
    "test_elicitation_sep1330_enums": holding(
        untitledSingle=STRING | {"enum": ["option1", "option2", "option3"]},
        titledSingle=STRING | {"oneOf": titled("value1", "value2")},
        legacyEnum=STRING | {"enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
        untitledMulti={"type": "array", "items": STRING | {"enum": ["option1", "option2"]}},
        titledMulti={"type": "array", "items": {"anyOf": titled("value1", "value2")}},
    ),
}
# The questions of each round, and whether a state goes with them.
ROUNDS = {
    "test_streaming_elicitation": ([{"user_name": NAME}], False),
    "test_input_required_result_elicitation": ([{"user_name": NAME}], False),
    "test_input_required_result_sampling": ([{"capital_question": SAMPLE}], False),
    "test_input_required_result_list_roots": ([{"client_roots": ROOTS}], False),
    "test_input_required_result_capabilities": ([{"sampled": SAMPLE}], False),
    "test_input_required_result_request_state": ([{"confirm": form(ok={"type": "boolean"})}], True),
    "test_input_required_result_tampered_state": ([{"confirm": form(ok={"type": "boolean"})}], True),
    "test_input_required_result_multiple_inputs": (
        [{"user_name": NAME, "greeting": SAMPLE, "client_roots": ROOTS}],
        True,
    ),
    "test_input_required_result_multi_round": ([{"step1": NAME}, {"step2": form(color=STRING)}], True),
}
SCHEMAS = {
    "test_custom_headers": holding(region=STRING | {"x-mcp-header": "Region"}),
    "json_schema_2020_12_tool": holding(
        name=STRING, address={"$ref": "#/$defs/address"}, phone=STRING, email=STRING, contactMethod=STRING
    )
    | {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$defs": {"address": holding(street=STRING, city=STRING) | {"$anchor": "addressDef"}},
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    },
}
OTHERS = "error_handling tool_with_logging logging_tool tool_with_progress sampling missing_capability"
tools = [
    *CONTENT,
    *FORMS,
    *ROUNDS,
    *(f"test_{name}" for name in f"{OTHERS} trigger_tool_change trigger_prompt_change".split()),
]
prompts = {
    "test_simple_prompt": lambda: [text("Simple.")],
    "test_prompt_with_arguments": lambda arg1, arg2: [text(f"arg1='{arg1}', arg2='{arg2}'")],
    "test_prompt_with_embedded_resource": lambda resourceUri: [embedded(resourceUri)],
    "test_prompt_with_image": lambda: [IMAGE],
    "test_input_required_result_prompt": lambda: [text("With context.")],
}
RESOURCES = {
    "test://static-text": {"text": "Static."},
    "test://static-binary": {"blob": BYTES},
    "test://watched-resource": {"text": "."},
}
bus = InMemorySubscriptionBus()


def next_round(params, rounds, has_state):
    """What is still to be asked, if anything."""
    state = params.request_state or f"0 {SIGNED}"
    if not re.fullmatch(rf"\d {SIGNED}", state):
        raise MCPError(types.INVALID_PARAMS, "The state is not ours")
    number = int(state[0]) + (rounds[int(state[0])].keys() <= (params.input_responses or {}).keys())
    if number == len(rounds):
        return None
    return {
        "resultType": "input_required",
        "inputRequests": rounds[number],
        "requestState": f"{number} {SIGNED}" if has_state else None,
    }


async def call(ctx, params):
    name, content = params.name, [text("Done: state-ok")]
    if name in ROUNDS and (asking := next_round(params, *ROUNDS[name])):
        return asking
    if name in FORMS:
        content = [text(str(await ctx.session.elicit_form("Say.", FORMS[name], ctx.request_id)))]
    elif name == "test_sampling":
        message = types.SamplingMessage(role="user", content=types.TextContent(text=params.arguments["prompt"]))
        content = [
            text(str(await ctx.session.create_message([message], max_tokens=9, related_request_id=ctx.request_id)))
        ]
    elif name == "test_missing_capability":
        raise MCPError(
            types.MISSING_REQUIRED_CLIENT_CAPABILITY, "Needs sampling", {"requiredCapabilities": {"sampling": {}}}
        )
    elif name == "test_trigger_tool_change":
        tools.append(f"added_{len(tools)}")
        await bus.publish(ToolsListChanged())
    elif name == "test_trigger_prompt_change":
        prompts[f"added_{len(prompts)}"] = prompts["test_simple_prompt"]
        await bus.publish(PromptsListChanged())
    for step in (0, 50, 100) if "logging" in name or "progress" in name else ():
        await ctx.session.send_log_message("info", f"At {step}", related_request_id=ctx.request_id)
        await ctx.session.report_progress(step, 100)
        await asyncio.sleep(0)
    return {"content": CONTENT.get(name, content), "isError": name == "test_error_handling", "resultType": "complete"}


async def get_prompt(_, params):
    if "input_required" in params.name and (
        asking := next_round(params, [{"user_context": form(context=STRING)}], False)
    ):
        return asking
    said = prompts[params.name](**params.arguments or {})
    return {"messages": [{"role": "user", "content": each} for each in said], "resultType": "complete"}


async def read(_, params):
    filled = re.fullmatch("test://template/(.*)/data", params.uri)
    if not (content := RESOURCES.get(params.uri) or (filled and {"text": f"Data for ID: {filled[1]}"})):
        raise MCPError(types.INVALID_PARAMS, "Resource not found", {"uri": params.uri})
    return {
        "contents": [{"uri": params.uri, "mimeType": "text/plain" if "text" in content else "image/png", **content}],
        **FRESH,
    }


def answering(result):
    async def handler(*_):
        return FRESH | result()

    return handler


async def nothing(*_):
    return {}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    host(
        Server(
            "conformance",
            version="1",
            on_list_tools=answering(
                lambda: {
                    "tools": [{"name": n, "description": n, "inputSchema": SCHEMAS.get(n, holding())} for n in tools]
                }
            ),
            on_list_prompts=answering(lambda: {"prompts": [{"name": n, "description": n} for n in prompts]}),
            on_list_resources=answering(
                lambda: {"resources": [{"uri": n, "name": n, "description": n} for n in RESOURCES]}
            ),
            on_list_resource_templates=answering(
                lambda: {"resourceTemplates": [{"uriTemplate": "test://template/{id}/data", "name": "t"}]}
            ),
            on_completion=answering(lambda: {"completion": {"values": ["paris"]}}),
            on_call_tool=call,
            on_get_prompt=get_prompt,
            on_read_resource=read,
            on_subscribe_resource=nothing,
            on_unsubscribe_resource=nothing,
            on_set_logging_level=nothing,
            on_subscriptions_listen=ListenHandler(bus),
        )
    )
