"""Comparing by meaning: key order, formatting and the file that something stands in are no change."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Literal

from pydantic_core import to_json

from reconciler.model.caller import Caller
from reconciler.model.snapshot import (
    LIST_NAMES,
    Item,
    ListName,
    Prompt,
    Resource,
    Server,
    Snapshot,
    Tool,
    Widget,
)
from reconciler.model.values import canonical, count

Kind = Literal["server", "tool", "widget", "resource", "prompt"]

_LISTS: dict[Kind, ListName] = {
    "tool": "tools",
    "widget": "resources",
    "resource": "resources",
    "prompt": "prompts",
}
_SIGNS = {"add": "+", "change": "~", "remove": "-"}
_MOST_NAMED = 8


@dataclass(frozen=True)
class Change:
    server: str
    kind: Kind
    name: str
    before: Server | Item | None
    after: Server | Item | None

    @property
    def action(self) -> Literal["add", "change", "remove"]:
        return "add" if self.before is None else "remove" if self.after is None else "change"

    def __str__(self) -> str:
        name = f"{self.server}/{self.name}" if self.kind in ("tool", "prompt") else self.name
        return f"{_SIGNS[self.action]}{self.kind} {name}"


@dataclass(frozen=True)
class ServerPlan:
    before: Server | None
    after: Server | None
    changes: Sequence[Change]
    """A server that comes or goes is one change, whatever it holds."""

    def changed_lists(self, caller: Caller) -> list[ListName]:
        """The lists that this caller would now find different."""
        before: set[tuple[ListName, str]] = set()
        after: set[tuple[ListName, str]] = set()
        for change in self.changes:
            for seen, item in ((before, change.before), (after, change.after)):
                if isinstance(item, Item) and item.visible_to(caller):
                    seen.add((_LISTS[change.kind], canonical(item.listing)))
        changed = {name for name, _ in before ^ after}
        return [name for name in LIST_NAMES if name in changed]

    def updates(self, uri: str, caller: Caller) -> bool:
        """Whether this caller may read the URI, and would now read something else."""
        before, after = (server.readable(uri, caller) if server else None for server in (self.before, self.after))
        return after is not None and (before is None or before.digest != after.digest)


@dataclass(frozen=True)
class Plan:
    servers: Mapping[str, ServerPlan]
    """Only those with a change."""

    @property
    def changes(self) -> list[Change]:
        return [change for server in self.servers.values() for change in server.changes]

    def summary(self) -> str:
        changes = self.changes
        named = [str(change) for change in changes[:_MOST_NAMED]]
        if len(changes) > _MOST_NAMED:
            named.append(f"and {count(len(changes) - _MOST_NAMED, 'other change')}")
        return ", ".join(named) or "no changes"


def plan(before: Snapshot, after: Snapshot) -> Plan:
    servers = {}
    for name in _touched(before.servers, after.servers):
        old, new = before.servers.get(name), after.servers.get(name)
        if changes := list(_changes(old, new)) if old and new else [Change(name, "server", name, old, new)]:
            servers[name] = ServerPlan(old, new, changes)
    return Plan(servers)


def _changes(old: Server, new: Server) -> Iterator[Change]:
    pairs: list[tuple[Kind, str, Server | Item | None, Server | Item | None]] = [("server", new.name, old, new)]
    pairs += (("tool", *pair) for pair in _pairs(old.tools, new.tools))
    for uri in sorted(old.widgets.keys() | new.widgets.keys()):
        pairs += (("widget", uri, *pair) for pair in _widget_pairs(old.widgets.get(uri, ()), new.widgets.get(uri, ())))
    pairs += (("resource", *pair) for pair in _pairs(old.resources, new.resources))
    pairs += (("prompt", *pair) for pair in _pairs(old.prompts, new.prompts))
    for kind, name, before, after in pairs:
        if before is None or after is None or _differ(_meaning(before), _meaning(after)):
            yield Change(new.name, kind, name, before, after)


def _touched(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """The names whose values are not the very same object. One set operation, so 10,000 take a millisecond."""
    return sorted({name for name, _ in old.items() ^ new.items()})


def _pairs(old: Mapping[str, Item], new: Mapping[str, Item]) -> Iterator[tuple[str, Item | None, Item | None]]:
    return ((name, old.get(name), new.get(name)) for name in _touched(old, new))


def _widget_pairs(old: Sequence[Widget], new: Sequence[Widget]) -> Iterator[tuple[Widget | None, Widget | None]]:
    """The widgets of one file: those that kept their URI, then the rest in order, so that an edit is one change."""
    before, after = ({widget.listing["uri"]: widget for widget in side} for side in (old, new))
    for uri in [uri for uri in before if uri in after]:
        yield before.pop(uri), after.pop(uri)
    yield from zip_longest(before.values(), after.values())


def _differ(one: list[Any], other: list[Any]) -> bool:
    # Most of an edited file's tools are as they were, to the key order, which is much quicker to see.
    return to_json(one) != to_json(other) and canonical(one) != canonical(other)


def _meaning(value: Server | Item) -> list[Any]:
    if isinstance(value, Server):
        return [value.title, value.version, value.instructions, value.public, sorted(value.scopes), value.vars]
    unlisted: list[Any] = []
    if isinstance(value, Tool):
        unlisted = [value.backend, value.text, value.timeout]
    elif isinstance(value, Widget):
        unlisted = [value.digest, sorted(map(sorted, value.audience))]
    elif isinstance(value, Resource):
        unlisted = [value.digest]
    elif isinstance(value, Prompt):
        unlisted = [value.text]
    return [value.listing, sorted(value.scopes), unlisted]
