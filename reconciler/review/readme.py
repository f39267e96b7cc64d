"""`render -o markdown`: a server's page, for its own README. Users' text stays text in it."""

import re
from collections.abc import Iterator
from typing import Any

from reconciler.model.backend import Forward
from reconciler.model.results import examples_of
from reconciler.model.snapshot import Item, Server, Tool, Widget, unversioned
from reconciler.model.values import as_text, printable
from reconciler.plan.findings import quoted
from reconciler.review.unknowns import of_server

_MARKUP = re.compile(r"[\\`*_\[\]<>&~#!$@]|^[-+=]|(?<=\d)[.)](?= |$)|(?<=www)\.|:(?=\S)")


def as_readme(server: Server) -> str:
    return "\n\n".join(filter(None, _blocks(server)))


def _blocks(server: Server) -> Iterator[str]:
    yield f"# {_plain(server.title or server.name)}"
    yield _plain(server.instructions or "")
    version = f"Version {_plain(server.version)}. " if server.version else ""
    yield f"{version}Served at {quoted(f'/mcp/{server.name}')}. {_needs(server.scopes)}".strip()
    yield from of_server(server)
    if tools := [tool for tool in server.listed("tools") if isinstance(tool, Tool)]:
        yield "## Tools"
        rows = [(quoted(t.listing["name"]), _widget(server, t), _called_by(t), _first_line(t)) for t in tools]
        yield _table(("Tool", "Widget", "Called by", "Does"), rows)
    for tool in tools:
        yield from _tool(server, tool)
    if resources := [each for each in server.listed("resources") if not isinstance(each, Widget)]:
        yield "## Resources"
        yield _table(("URI", "Holds"), [(quoted(each.listing["uri"]), _first_line(each)) for each in resources])
    if prompts := server.listed("prompts"):
        yield "## Prompts"
        yield _table(("Prompt", "Does"), [(quoted(each.listing["name"]), _first_line(each)) for each in prompts])


def _tool(server: Server, tool: Tool) -> Iterator[str]:
    yield f"### {quoted(tool.listing['name'])}"
    yield _plain(tool.listing.get("description", ""))
    yield _needs(tool.scopes)
    schema = tool.listing["inputSchema"]
    required = schema.get("required", ())
    if rows := [
        (quoted(name) + " (required)" * (name in required), _type(member), _plain(str(member.get("description", ""))))
        for name, member in schema.get("properties", {}).items()
    ]:
        yield _table(("Argument", "Type", "Meaning"), rows)
    if widget := server.widget_of(tool):
        about = _plain(widget.listing.get("description", ""))
        yield f"Widget: {_widget(server, tool)}, at {quoted(unversioned(tool.widget_uri))}. {about}".strip()
    lead = "A host without Apps gets" if widget else "It returns"
    if example := next((each for each in examples_of(tool) if each["result"]), None):
        yield f"{lead} text such as:"
        yield _block(example["result"]["content"][0]["text"])
    elif tool.text is not None:
        yield f"{lead} this text:"
        yield _block(str(tool.text))
    elif widget:
        yield f"{lead} {'what the upstream says' if isinstance(tool.backend, Forward) else 'the result as JSON text'}."


def _widget(server: Server, tool: Tool) -> str:
    return _plain(widget.listing["name"]) if (widget := server.widget_of(tool)) else ""


def _called_by(tool: Tool) -> str:
    return ", ".join({"app": "widgets"}.get(who, who) for who in tool.ui("visibility") or ("model", "app"))


def _first_line(item: Item) -> str:
    return _plain(item.listing.get("description", "").partition("\n")[0])


def _needs(scopes: frozenset[str]) -> str:
    return f"Needs {', '.join(map(quoted, sorted(scopes)))}." if scopes else ""


def _type(schema: Any) -> str:
    kinds = schema.get("enum") or schema.get("type") or "any"
    named = " or ".join(quoted(as_text(kind)) for kind in (kinds if isinstance(kinds, list) else [kinds]))
    return named + (f", default {quoted(as_text(schema['default']))}" if "default" in schema else "")


def _table(heads: tuple[str, ...], rows: list[Any]) -> str:
    """A bar ends a cell even in a code span."""
    cells = ([cell.replace("|", r"\|") for cell in row] for row in (heads, ["---"] * len(heads), *rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def _block(text: str) -> str:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`+|$", text)))
    return "\n".join([f"{fence}text", *map(printable, text.splitlines()), fence])


def _plain(text: str) -> str:
    return _MARKUP.sub(lambda match: f"\\{match[0]}", printable(" ".join(text.split())))
