"""Findings on arguments that no schema comparison gives: what `serve` does with them, and those of prompts."""

from collections.abc import Iterator
from itertools import takewhile

from reconciler.model.backend import Http
from reconciler.model.snapshot import Prompt, Tool
from reconciler.model.template import Ref, parts_of
from reconciler.model.values import as_text, canonical
from reconciler.plan.findings import Finding, quoted

_UNDECLARED = "\0"


def of_tool(old: Tool, new: Tool) -> Iterator[Finding]:
    before, after = old.parameters, new.parameters
    required = new.listing["inputSchema"].get("required", ())
    for name, default in before.defaults.items():
        subject, path = f"The argument {quoted(name)}", ("inputSchema", "properties", name, "default")
        if name in after.defaults and canonical(default) != canonical(after.defaults[name]):
            values = f"{quoted(as_text(after.defaults[name]))}, and not {quoted(as_text(default))}"
            yield Finding("default-changed", path, f"{subject} now defaults to {values}.")
        elif name in after.names and name not in after.defaults and name not in required and default is not None:
            yield Finding("default-removed", path, f"{subject} is no longer filled in for calls that omit it.")

    already = {*_in_path(old), *old.listing["inputSchema"].get("required", ())}
    for name in sorted(_in_path(new) - already - {*required, *after.defaults}) if old.backend else ():
        message = f"The argument {quoted(name)} is now in the URL's path, so calls that omit it fail."
        yield Finding("argument-required", ("http", "url"), message)

    rest = ("inputSchema", "additionalProperties")
    if before.declares(_UNDECLARED) and not after.declares(_UNDECLARED):
        yield Finding("argument-forbidden", rest, "Undeclared arguments no longer reach the backend.")
    elif after.declares(_UNDECLARED) and not before.declares(_UNDECLARED):
        yield Finding("input-changed", rest, "Undeclared arguments now reach the backend.")


def of_prompt(old: Prompt, new: Prompt) -> Iterator[Finding]:
    before, after = ({a["name"]: a.get("required") for a in p.listing.get("arguments", ())} for p in (old, new))
    for name in before | after:
        subject, path = f"The argument {quoted(name)}", ("arguments", name)
        if name not in after:
            yield Finding("argument-removed", path, f"{subject} is removed.")
        elif after[name] and not before.get(name):
            yield Finding("argument-required", path, f"{subject} is now required.")
        elif name not in before:
            yield Finding("argument-added", path, f"{subject} is new, and optional.")


def _in_path(tool: Tool) -> set[str]:
    parts = parts_of(tool.backend.url) if isinstance(tool.backend, Http) else ()
    path = takewhile(lambda part: isinstance(part, Ref) or "?" not in part, parts)
    return {part.name for part in path if isinstance(part, Ref) and part.source == "args" and part.name}
