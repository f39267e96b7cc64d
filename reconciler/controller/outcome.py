"""How a pass ended. One value gives the status, the log line and the next delay, so they cannot disagree."""

import random
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import structlog

from reconciler.model.diagnostics import Diagnostic
from reconciler.model.snapshot import Snapshot
from reconciler.model.status import Event, Stamp, Status
from reconciler.model.values import count
from reconciler.plan import Plan

log = structlog.get_logger()

_HISTORY = 50
_MOST_LOGGED = 5
_LONGEST_BACK_OFF = 60


@dataclass(frozen=True)
class Ready:
    """A revision that can go live."""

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
    def is_valid(self) -> bool:
        return self.ready is not None and self.ready.snapshot.revision == self.revision

    def delay(self, interval: float, failures: int) -> float:
        """Until the next poll. An unreachable source is tried again soon, then less and less often."""
        if self.revision is not None:
            return interval
        longest = min(interval * 6, max(interval, _LONGEST_BACK_OFF))
        return min(min(interval, 1) * 2.0 ** min(failures - 1, 20), longest) * random.uniform(0.8, 1.2)

    def report(self, before: Status, seconds: float) -> Status:
        """Logs what is news, and gives the status from now on."""
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        state = "unreachable" if self.revision is None else "synced" if self.is_valid else "stalled"
        status = replace(before, state=state, diagnostics=self.diagnostics)  # type: ignore[arg-type]
        if self.revision and (before.attempted is None or before.attempted.revision != self.revision):
            status = replace(status, attempted=Stamp(self.revision, now))
        is_news = (status.state, status.attempted, status.diagnostics) != (
            before.state,
            before.attempted,
            before.diagnostics,
        )

        events = []
        if not self.is_valid and is_news:
            events.append(
                Event(self.revision, now, "rejected" if self.revision else "unreachable", self._errors(), seconds)
            )
            serving = self.ready.snapshot.revision if self.ready else before.live.revision
            if self.revision:
                log.error(
                    "revision rejected", revision=self.revision[:12], errors=self._errors(), live=serving[:12] or None
                )
            else:
                log.error("source unreachable", reason=self.diagnostics[0].message, live=serving[:12] or None)
        if self.ready:
            snapshot, summary = self.ready.snapshot, self.ready.plan.summary()
            status = replace(status, live=snapshot)
            if snapshot.revision != before.live.revision:
                status = replace(status, applied=Stamp(snapshot.revision, now))
                events.append(Event(snapshot.revision, now, "applied", summary, seconds))
                figures = {"parsed": self.ready.parsed, "ms": round(seconds * 1000)}
                log.info("revision applied", revision=snapshot.revision[:12], changes=summary, **figures)
                self._log_new_warnings(before)
            elif before.state != "synced":
                log.info("source is back at the live revision", revision=snapshot.revision[:12])
        return replace(status, history=(*reversed(events), *before.history)[:_HISTORY])

    def _errors(self) -> str:
        if self.revision is None:
            return self.diagnostics[0].message
        return _first_few([diagnostic for diagnostic in self.diagnostics if diagnostic.severity == "error"])

    def _log_new_warnings(self, before: Status) -> None:
        known = {(d.file, d.message) for d in before.diagnostics} if before.state == "synced" else set()
        if new := [d for d in self.diagnostics if d.severity == "warning" and (d.file, d.message) not in known]:
            log.warning("revision has warnings", warnings=_first_few(new))


def _first_few(diagnostics: list[Diagnostic]) -> str:
    shown = [str(diagnostic) for diagnostic in diagnostics[:_MOST_LOGGED]]
    rest = len(diagnostics) - len(shown)
    return " | ".join([*shown, f"and {count(rest, 'other')}"] if rest else shown)
