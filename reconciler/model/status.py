"""What the controller says of itself."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from reconciler.model.diagnostics import Diagnostic
from reconciler.model.snapshot import Snapshot
from reconciler.model.values import Json, clipped

State = Literal["starting", "synced", "stalled", "unreachable"]


@dataclass(frozen=True)
class Stamp:
    revision: str
    at: str


@dataclass(frozen=True)
class Event:
    """One entry of the history."""

    revision: str | None
    at: str
    outcome: Literal["applied", "rejected", "unreachable"]
    summary: str
    seconds: float


@dataclass(frozen=True)
class Drift:
    """One way in which an upstream's tool is not as git says."""

    tool: str
    """By the upstream's name for it."""
    field: str | None = None
    """None if the upstream no longer has the tool."""
    pinned: Any = None
    upstream: Any = None

    def __str__(self) -> str:
        if self.field is None:
            return f"{self.tool} is gone from the upstream"
        pinned, upstream = (clipped(json.dumps(side, ensure_ascii=False), 200) for side in (self.pinned, self.upstream))
        return f"{self.tool}: {self.field} is {upstream} upstream, and {pinned} in git"


@dataclass(frozen=True)
class UpstreamStatus:
    id: str
    connected: bool
    error: str | None
    drift: Sequence[Drift]

    def to_json(self) -> Json:
        return asdict(self) | {"drift": [asdict(each) | {"message": str(each)} for each in self.drift]}


@dataclass(frozen=True)
class Status:
    state: State = "starting"
    live: Snapshot = field(default_factory=Snapshot)
    applied: Stamp | None = None
    attempted: Stamp | None = None
    diagnostics: tuple[Diagnostic, ...] = ()
    history: tuple[Event, ...] = ()
    """Newest first."""
    upstreams: Mapping[str, Sequence[UpstreamStatus]] = field(default_factory=dict)
    """By server."""

    @property
    def ready(self) -> bool:
        return self.applied is not None

    def to_json(self) -> Json:
        return {
            "ready": self.ready,
            "state": self.state,
            "applied": self.applied and asdict(self.applied),
            "attempted": self.attempted and asdict(self.attempted),
            "diagnostics": [diagnostic.to_json() for diagnostic in self.diagnostics],
            "history": [asdict(event) for event in self.history],
            "servers": [
                {
                    "name": name,
                    "tools": len(server.tools),
                    "upstreams": [each.to_json() for each in self.upstreams.get(name, ())],
                }
                for name, server in sorted(self.live.servers.items())
            ],
        }
