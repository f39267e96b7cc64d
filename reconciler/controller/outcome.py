"""How a pass ended. One value gives the status, the log, the metrics and the next delay, so they cannot disagree."""

import logging
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from reconciler.model import limits
from reconciler.model.diagnostics import Diagnostic
from reconciler.model.snapshot import Snapshot
from reconciler.model.status import Event, Hold, Stamp, State, Status
from reconciler.model.values import Json, count
from reconciler.plan import Plan

_MOST_LOGGED = 5
_LONGEST_BACK_OFF = 60


class LogLine(NamedTuple):
    level: int
    event: str
    fields: Json


@dataclass(frozen=True)
class Ready:
    """A revision that has gone live."""

    stamp: Stamp
    snapshot: Snapshot
    plan: Plan
    parsed: int


@dataclass(frozen=True)
class Outcome:
    tip: Stamp | None = None
    """None if the source was not read."""
    diagnostics: tuple[Diagnostic, ...] = ()
    ready: Ready | None = None
    """The tip, or else an earlier commit: on a start, or by a rollback."""
    failure: Diagnostic | None = None
    """Why the source could not be read."""
    pinned_against: tuple[str, ...] = ()
    """Given by a rollback: the tip, as last seen."""

    def delay(self, state: State, interval: float, failures: int) -> float:
        """Until the next poll. An unreachable source is tried again soon, then less and less often."""
        if self.failure is None:
            return 0 if state == "pinned" and self.tip is None else interval  # A pin's restart has yet to look.
        longest = min(interval * 6, max(interval, _LONGEST_BACK_OFF))
        return min(min(interval, 1) * 2.0 ** min(failures - 1, 20), longest) * random.uniform(0.8, 1.2)

    def report(self, before: Status, seconds: float) -> tuple[Status, list[LogLine]]:
        """The status from now on, and what of it is news."""
        status = self._after(before)
        lines = []
        for event, line in self._news(before, status, seconds):
            status = status.noting(event) if event else status
            lines.append(line)
        return status, lines

    def _after(self, before: Status) -> Status:
        hold = replace(before.hold, pinned_against=self._pin(before))
        diagnostics = (self.failure, *self.diagnostics) if self.failure else self.diagnostics
        status = replace(before, state=self._state(hold), hold=hold, diagnostics=diagnostics, failure=self.failure)
        if self.tip and (before.attempted is None or before.attempted.revision != self.tip.revision):
            status = replace(status, attempted=self.tip)
        if self.ready and self.ready.stamp.revision != before.live.revision:
            status = replace(
                status, applied=self.ready.stamp, trail=self._trail(before.trail, self.ready.stamp.revision)
            )
        return replace(status, live=self.ready.snapshot) if self.ready else status

    def _pin(self, before: Status) -> tuple[str, ...]:
        """It outlasts a newer commit that is invalid, or a restart would serve what was rolled back from."""
        if not (self.pinned_against and self.ready):
            return () if self.tip and self.ready else before.hold.pinned_against
        kept = self._trail(before.trail, self.ready.stamp.revision)
        left = [*before.hold.pinned_against, *(each for each in before.trail if each not in kept)]
        return (*(each for each in left if each not in self.pinned_against), *self.pinned_against)[-limits.HISTORY :]

    def _state(self, hold: Hold) -> State:
        if hold.suspended:
            return "suspended"
        if hold.pinned_against and (self.tip is None or self.tip.revision in hold.pinned_against):
            return "pinned"
        if self.tip is None:
            return "unreachable"
        return "synced" if self.ready and self.ready.stamp.revision == self.tip.revision else "stalled"

    def _trail(self, trail: tuple[str, ...], live: str) -> tuple[str, ...]:
        """A rollback forgets the way that it came, so that the next goes further back."""
        if self.pinned_against:
            return trail[: trail.index(live) + 1] if live in trail else (live,)
        return (*(each for each in trail if each != live), live)[-limits.KEPT_COMMITS :]

    def _news(self, before: Status, after: Status, seconds: float) -> Iterator[tuple[Event | None, LogLine]]:
        live = after.live.revision[:12] or None
        errors = [diagnostic for diagnostic in self.diagnostics if diagnostic.severity == "error"]
        # An outage is one event, though git words each failure a little differently.
        if self.failure and not before.failure:
            line = LogLine(logging.ERROR, "source unreachable", {"reason": self.failure.message, "live": live})
            yield Event.of(None, "unreachable", self.failure.message, seconds), line
        if self.tip and errors and _verdict(after) != _verdict(before):
            fields = {"revision": self.tip.revision[:12], "errors": (summary := _first_few(errors)), "live": live}
            yield Event.of(self.tip, "rejected", summary, seconds), LogLine(logging.ERROR, "revision rejected", fields)
        if self.ready and (after.applied is not before.applied or self.pinned_against):
            summary, ms = self.ready.plan.summary(), round(seconds * 1000)
            line = LogLine(logging.INFO, "revision applied", {"revision": live, "changes": summary})
            line.fields.update(parsed=self.ready.parsed, ms=ms, **({"state": after.state} if after.hold else {}))
            yield Event.of(self.ready.stamp, "pinned" if self.pinned_against else "applied", summary, seconds), line
            if before.hold and not before.ready and before.trail[-1:] not in ((), after.trail[-1:]):
                fields = {"held": before.trail[-1][:12], "live": live}
                yield None, LogLine(logging.WARNING, "the revision that was held can no longer be served", fields)
            known = {(d.file, d.message) for d in before.diagnostics} if before.state == "synced" else set()
            if new := [d for d in self.diagnostics if d.severity == "warning" and (d.file, d.message) not in known]:
                yield None, LogLine(logging.WARNING, "revision has warnings", {"warnings": _first_few(new)})
        elif after.state == "synced" and before.state != "synced":
            yield None, LogLine(logging.INFO, "source is back at the live revision", {"revision": live})


def _verdict(status: Status) -> tuple[object, ...]:
    return status.state, status.attempted, status.diagnostics


def _first_few(diagnostics: list[Diagnostic]) -> str:
    shown = [str(diagnostic) for diagnostic in diagnostics[:_MOST_LOGGED]]
    rest = len(diagnostics) - len(shown)
    return " | ".join([*shown, f"and {count(rest, 'other')}"] if rest else shown)
