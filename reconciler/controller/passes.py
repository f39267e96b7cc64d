"""What one pass does: choose a revision, and try to make it live. `loop` says when."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import replace

import structlog

from reconciler.controller import rollback
from reconciler.controller.outcome import Outcome, Ready
from reconciler.manifest.build import Builder
from reconciler.model import limits
from reconciler.model.diagnostics import Diagnostic
from reconciler.model.errors import Interrupted, Unreachable, Unsettled, UserError
from reconciler.model.snapshot import Snapshot
from reconciler.model.status import Stamp, Status, now
from reconciler.model.tree import Tree
from reconciler.plan import Plan
from reconciler.source import Source

log = structlog.get_logger()

Apply = Callable[[Snapshot], Awaitable[Plan | list[Diagnostic]]]
"""Swaps a revision in and gives its plan, or gives the errors that keep it out."""

_GLANCE_SECONDS = 3
_MENDED_WITHOUT_A_COMMIT = ("missing-secret", "untrusted-commit")


class Passes:
    def __init__(self, source: Source, builder: Builder, apply: Apply) -> None:
        self._source = source
        self._builder = builder
        self._apply = apply
        self._settled: tuple[Tree, Outcome] | None = None
        """The tip, if it is live, so that looking at it again costs nothing."""
        self._warnings: tuple[Diagnostic, ...] = ()
        """Of the revision that is live."""
        self._is_starting = True
        """Until what is live has been chosen with the tip in view."""
        self._searched: str | None = None
        """A tip whose history holds nothing valid."""

    async def look(self, status: Status) -> Outcome:
        """Raises only Interrupted."""
        try:
            return await self._persisting(lambda: self._reconcile(status))
        except Interrupted:
            raise
        except Unreachable as error:
            failure = Diagnostic.general("unreachable", str(error))
        except Exception as error:
            log.exception("pass failed")
            message = f"{type(error).__name__} in the reconciler; please report it, with the log"
            return Outcome(failure=Diagnostic.general("internal-error", message))
        return replace(await self._last_served(status), tip=None, failure=failure)

    async def roll_back(self, status: Status, name: str | None) -> Outcome:
        """Raises UserError, and changes nothing, if there is no such revision or it cannot be served."""

        async def attempt() -> Outcome:
            refused, trees = None, rollback.targets(self._source, status, name)
            while tree := await asyncio.to_thread(next, trees, None):
                if (outcome := await self._try(tree)).ready:
                    return outcome
                refused = refused or f"{str(tree.commit)[:12]} cannot be served: {_first_error(outcome)}"
            raise UserError(refused or rollback.NOTHING_EARLIER)

        tips = [status.attempted.revision if status.attempted else status.live.revision]
        if not (status.failure or status.hold.suspended):  # What was pushed before the rollback is no newer commit.
            with contextlib.suppress(Unreachable):
                tips.append(str((await asyncio.to_thread(self._source.read_within, _GLANCE_SECONDS)).commit))
        outcome = await self._persisting(attempt)
        self._is_starting = False
        return replace(outcome, tip=None, pinned_against=tuple(tips))

    async def _persisting(self, attempt: Callable[[], Awaitable[Outcome]]) -> Outcome:
        for _ in range(2):
            try:
                return await attempt()
            except Interrupted:
                raise
            except Unreachable as error:
                if not (isinstance(error, Unsettled) or await asyncio.to_thread(self._source.repair)):
                    raise
        return await attempt()

    async def _reconcile(self, status: Status) -> Outcome:
        if status.hold.suspended and (status.ready or not status.trail):
            return Outcome(diagnostics=self._warnings)
        if status.hold and status.trail and not status.ready:  # A restart comes back to what was held.
            held = await asyncio.to_thread(rollback.locate, self._source, status.trail[-1])
            if held and (outcome := await self._try(held)).ready:
                self._is_starting = False
                return replace(outcome, tip=None)

        if status.state == "starting" and status.trail:  # There is something to fall back on.
            tree = await asyncio.to_thread(self._source.read_within, limits.RESTART_SECONDS)
        else:
            tree = await asyncio.to_thread(self._source.read)
        if status.ready and tree.commit and tree.commit in status.hold.pinned_against:
            return Outcome(await asyncio.to_thread(_stamp, tree, tree.commit), self._warnings)
        if self._settled and self._settled[0] is tree:
            return self._settled[1]
        tip = await self._try(tree)  # Also when it is the same as last time: a missing secret may have arrived.
        if tip.ready:
            self._settled = tree, replace(tip, ready=replace(tip.ready, plan=Plan({}), parsed=0))
        elif self._is_starting:
            tip = replace(tip, ready=await self._newest_valid(tree) or (await self._last_served(status)).ready)
        self._is_starting = not (tip.ready or status.ready)
        return tip

    async def _try(self, tree: Tree) -> Outcome:
        """Nothing live changes unless the tree is trusted, it builds, and its workers start."""
        self._settled = None
        outcome, snapshot, parsed = await asyncio.to_thread(self._build, tree)
        if snapshot is None or outcome.tip is None:
            return outcome
        if isinstance(applied := await self._apply(snapshot), Plan):
            self._warnings = outcome.diagnostics
            return replace(outcome, ready=Ready(replace(outcome.tip, at=now()), snapshot, applied, parsed))
        return replace(outcome, diagnostics=(*applied, *outcome.diagnostics))

    def _build(self, tree: Tree) -> tuple[Outcome, Snapshot | None, int]:
        if objection := self._source.objection(tree):
            return Outcome(_stamp(tree, str(tree.commit)), (objection,)), None, 0
        build = self._builder.build(tree)
        return Outcome(_stamp(tree, build.revision), build.diagnostics), build.snapshot, build.parsed

    async def _newest_valid(self, tip: Tree) -> Ready | None:
        """What the replicas that were running when the tip broke are serving."""
        if self._searched == tip.commit:
            return None
        may_mend, earlier = False, await asyncio.to_thread(self._source.earlier)
        while tree := await asyncio.to_thread(next, earlier, None):
            if (outcome := await self._try(tree)).ready:
                return outcome.ready
            may_mend |= any(diagnostic.code in _MENDED_WITHOUT_A_COMMIT for diagnostic in outcome.diagnostics)
        self._searched = None if may_mend else tip.commit
        return None

    async def _last_served(self, status: Status) -> Outcome:
        """If nothing is live, what was before the restart. No remote is asked."""
        if status.trail and not status.ready:
            with contextlib.suppress(Unreachable):
                if tree := await asyncio.to_thread(self._source.at, status.trail[-1]):
                    return await self._try(tree)
        return Outcome()


def _stamp(tree: Tree, revision: str) -> Stamp:
    return Stamp(revision, now(), tree.subject)


def _first_error(outcome: Outcome) -> Diagnostic:
    return next(diagnostic for diagnostic in outcome.diagnostics if diagnostic.severity == "error")
