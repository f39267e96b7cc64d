"""Findings on who may call, and on how careful hosts are asked to be."""

import math
from collections.abc import Iterator

from reconciler.model.rate import Rate
from reconciler.model.snapshot import Server, Tool
from reconciler.plan.findings import Finding, quoted

_CALLERS = {"model": "the model", "app": "widgets"}
# Each hint's value when it is absent, which is also the more cautious one, and what the other value says.
_HINTS = {
    "readOnlyHint": (False, "changes nothing"),
    "destructiveHint": (True, "destroys nothing"),
    "idempotentHint": (False, "is safe to repeat"),
    "openWorldHint": (True, "reaches nothing outside"),
}


def of_scopes(
    old: frozenset[str], new: frozenset[str], old_server: frozenset[str], new_server: frozenset[str]
) -> Iterator[Finding]:
    """A scope that the Server asks of every caller makes no difference to an item."""
    for scope in sorted(new - old - old_server):
        yield Finding("scope-added", ("scopes",), f"Callers without the scope {quoted(scope)} lose access.")
    for scope in sorted(old - new - new_server):
        yield Finding("scope-dropped", ("scopes",), f"Callers no longer need the scope {quoted(scope)}.")


def of_server(old: Server | None, new: Server) -> Iterator[Finding]:
    if old:
        yield from of_scopes(old.scopes, new.scopes, frozenset(), frozenset())
    if new.public and not (old and old.public):
        yield Finding("server-public", ("public",), "Anyone who can reach the server may call it, with no token.")
    if old and old.public and not new.public:
        yield Finding("server-private", ("public",), "Anonymous callers from outside lose access.")


def of_tool(old: Tool, new: Tool) -> Iterator[Finding]:
    before, after = _callers(old), _callers(new)
    for caller in sorted(before - after):
        yield Finding("visibility-narrowed", ("ui", "visibility"), f"Hosts stop offering it to {_CALLERS[caller]}.")
    if "model" in after - before:
        yield Finding(
            "visible-to-model", ("ui", "visibility"), "It was for widgets alone, and the model may now call it."
        )

    said, says = (tool.listing.get("annotations", {}) for tool in (old, new))
    for hint, (cautious, claim) in _HINTS.items():
        implied = said.get("readOnlyHint") and hint in ("destructiveHint", "idempotentHint")
        if said.get(hint, cautious) == cautious != says.get(hint, cautious) and not implied:
            message = f"Hosts are now told that it {claim}, and may call it without asking."
            yield Finding("less-caution", ("annotations", hint), message)


def of_a_copy(original: Tool, copy: Tool, server_scopes: frozenset[str]) -> list[Finding]:
    same = f"It makes the same request as {quoted(original.listing['name'])}"
    findings = [
        Finding("scope-dropped", ("scopes",), f"{same}, without the scope {quoted(scope)}.")
        for scope in sorted(original.scopes - copy.scopes - server_scopes)
    ]
    if "model" in _callers(copy) - _callers(original):
        findings.append(Finding("visible-to-model", ("ui", "visibility"), f"{same}, which is for widgets alone."))
    return findings


def of_rate(old: Rate | None, new: Rate | None) -> Iterator[Finding]:
    """Over each one's own period, so 1/second for 60/minute is tighter: a burst no longer fits."""
    periods = [rate.seconds for rate in (old, new) if rate]
    sides = [[rate.most_in(seconds) if rate else math.inf for rate in (old, new)] for seconds in periods]
    said = f"{new or 'unlimited'}, from {old or 'unlimited'}"
    if any(now < was for was, now in sides):
        yield Finding("rate-limit-tightened", ("rateLimit",), f"Calls that went through may be refused: {said}.")
    if any(now > was for was, now in sides):
        yield Finding("rate-limit-loosened", ("rateLimit",), f"A caller may call more often: {said}.")


def _callers(tool: Tool) -> set[str]:
    visibility = tool.ui("visibility")
    return {caller for caller in _CALLERS if not isinstance(visibility, list) or caller in visibility}
