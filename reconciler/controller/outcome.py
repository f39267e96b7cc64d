"""How a pass ended. One value gives the status, the log line and the next delay, so they cannot disagree."""

import random
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import structlog

from reconciler.model.diagnostics import Diagnostic
from reconciler.model.snapshot import Snapshot
from reconciler.model.status import Event, Stamp, State, Status
from reconciler.model.values import count
from reconciler.plan import Plan

log = structlog.get_logger()

_HISTORY = 50
_MOST_LOGGED = 5
_LONGEST_BACK_OFF = 60


@dataclass(frozen=True)
class Ready:
    """A revision that has gone live."""

    snapshot: Snapshot
    plan: Plan
    parsed: int


@dataclass(frozen=True)
class Outcome:
    revision: str | None = None
    """The tip. None if the source could not be read."""
    diagnostics: tuple[Diagnostic, ...] = ()
    ready: Ready | None = None
    """The tip, or on a start from a broken tip, an earlier commit."""

    @property
    def state(self) -> State:
        if self.revision is None:
            return "unreachable"
        return "synced" if self.ready and self.ready.snapshot.revision == self.revision else "stalled"

    def delay(self, interval: float, failures: int) -> float:
        """Until the next poll. An unreachable source is tried again soon, then less and less often."""
        if self.revision is not None:
            return interval
        longest = min(interval * 6, max(interval, _LONGEST_BACK_OFF))
        return min(min(interval, 1) * 2.0 ** min(failures - 1, 20), longest) * random.uniform(0.8, 1.2)

    def report(self, before: Status, seconds: float) -> Status:
        """Logs what is news, and gives the status from now on."""
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        status = replace(before, state=self.state, diagnostics=self.diagnostics)
        if self.revision and (before.attempted is None or before.attempted.revision != self.revision):
            status = replace(status, attempted=Stamp(self.revision, now))
        if self.ready:
            status = replace(status, live=self.ready.snapshot)
        live = status.live.revision[:12] or None

        events = []
        # An outage is one event, though git words each failure a little differently.
        if self.state == "unreachable" and before.state != "unreachable":
            events.append(Event(None, now, "unreachable", self.diagnostics[0].message, seconds))
            log.error("source unreachable", reason=self.diagnostics[0].message, live=live)
        if self.revision and self.state == "stalled" and _verdict(status) != _verdict(before):
            errors = _first_few([diagnostic for diagnostic in self.diagnostics if diagnostic.severity == "error"])
            events.append(Event(self.revision, now, "rejected", errors, seconds))
            log.error("revision rejected", revision=self.revision[:12], errors=errors, live=live)
        if self.ready and status.live.revision != before.live.revision:
            summary, parsed = self.ready.plan.summary(), self.ready.parsed
            status = replace(status, applied=Stamp(status.live.revision, now))
            events.append(Event(status.live.revision, now, "applied", summary, seconds))
            log.info("revision applied", revision=live, changes=summary, parsed=parsed, ms=round(seconds * 1000))
            self._log_new_warnings(before)
        elif self.state == "synced" and before.state != "synced":
            log.info("source is back at the live revision", revision=live)
        return replace(status, history=(*reversed(events), *before.history)[:_HISTORY])

    def _log_new_warnings(self, before: Status) -> None:
        known = {(d.file, d.message) for d in before.diagnostics} if before.state == "synced" else set()
        if new := [d for d in self.diagnostics if d.severity == "warning" and (d.file, d.message) not in known]:
            log.warning("revision has warnings", warnings=_first_few(new))


def _verdict(status: Status) -> tuple[object, ...]:
    return status.state, status.attempted, status.diagnostics


def _first_few(diagnostics: list[Diagnostic]) -> str:
    shown = [str(diagnostic) for diagnostic in diagnostics[:_MOST_LOGGED]]
    rest = len(diagnostics) - len(shown)
    return " | ".join([*shown, f"and {count(rest, 'other')}"] if rest else shown)
