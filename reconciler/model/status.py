"""What the controller says of itself."""

from dataclasses import asdict, dataclass, field
from typing import Literal

from reconciler.model.diagnostics import Diagnostic
from reconciler.model.snapshot import Snapshot
from reconciler.model.values import Json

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
class Status:
    state: State = "starting"
    live: Snapshot = field(default_factory=Snapshot)
    applied: Stamp | None = None
    attempted: Stamp | None = None
    diagnostics: tuple[Diagnostic, ...] = ()
    history: tuple[Event, ...] = ()
    """Newest first."""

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
                {"name": name, "tools": len(server.tools), "upstreams": []}
                for name, server in sorted(self.live.servers.items())
            ],
        }
