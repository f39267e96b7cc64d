"""The control loop. A wake-up says only "look now": one pass runs at a time, and each reads the source afresh."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

import structlog

from reconciler.controller.outcome import Outcome, Ready
from reconciler.manifest.build import Builder
from reconciler.model.diagnostics import Diagnostic
from reconciler.model.errors import Unreachable, Unsettled
from reconciler.model.snapshot import Snapshot
from reconciler.model.status import Status
from reconciler.model.tree import Tree
from reconciler.plan import Plan
from reconciler.source import Source
from reconciler.source.watch import Watcher

log = structlog.get_logger()

Apply = Callable[[Snapshot], Awaitable[Plan | list[Diagnostic]]]
"""Swaps a revision in and gives its plan, or gives the errors that keep it out."""

_CATCH_UP_EVERY = 1.0
_CATCH_UP_WAIT = 3.0


class Controller:
    def __init__(self, source: Source, builder: Builder, interval: float) -> None:
        self.status = Status()
        """As of the last pass."""
        self.interval = interval
        self._source = source
        self._builder = builder
        self._wake = asyncio.Event()
        self._next_pass = asyncio.Event()
        """Set when the next pass to begin has ended."""
        self._catch_up_at = 0.0
        self._settled: tuple[Tree, Outcome] | None = None
        """The tree that is live, so that looking at it again costs nothing."""
        self._searched: str | None = None
        """A tip whose history holds nothing valid."""

    async def run(self, apply: Apply) -> None:
        watcher = Watcher(self._wake.set)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(watcher.run())
            try:
                await self._loop(apply, watcher)
            finally:
                self._source.close()

    async def sync(self) -> None:
        """Returns once a pass that began after this call has ended."""
        self._wake.set()
        await self._next_pass.wait()

    async def catch_up(self) -> None:
        """`sync` on a client's behalf: all who ask within a second share one pass, and none waits long."""
        now = time.monotonic()
        if now >= self._catch_up_at:
            self._catch_up_at = max(now, self._catch_up_at + _CATCH_UP_EVERY)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CATCH_UP_WAIT):
                await asyncio.sleep(self._catch_up_at - now)
                await self.sync()

    async def _loop(self, apply: Apply, watcher: Watcher) -> None:
        failures = 0
        while True:
            self._wake.clear()
            this_pass, self._next_pass = self._next_pass, asyncio.Event()
            started = time.monotonic()
            outcome = await self._pass(apply)
            self.status = outcome.report(self.status, round(time.monotonic() - started, 4))
            this_pass.set()
            watcher.follow(await asyncio.to_thread(self._source.watched))
            failures = 0 if outcome.revision else failures + 1
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), outcome.delay(self.interval, failures))

    async def _pass(self, apply: Apply) -> Outcome:
        for attempts_left in (2, 1, 0):
            try:
                outcome = await self._reconcile(apply)
            except Unreachable as error:
                if isinstance(error, Unsettled) and attempts_left:
                    continue
                outcome = Outcome(diagnostics=(Diagnostic(".", 1, 1, "unreachable", str(error)),))
            except Exception as error:
                log.exception("pass failed")
                message = f"{type(error).__name__} in the reconciler; please report it, with the log"
                outcome = Outcome(diagnostics=(Diagnostic(".", 1, 1, "internal-error", message),))
            break
        return outcome

    async def _reconcile(self, apply: Apply) -> Outcome:
        tree = await asyncio.to_thread(self._source.read)
        if self._settled and self._settled[0] is tree:
            return self._settled[1]
        self._settled = None
        tip = await self._try(tree, apply)  # Also when it is the same as last time: a missing secret may have arrived.
        if tip.ready:
            self._settled = tree, replace(tip, ready=replace(tip.ready, plan=Plan({}), parsed=0))
        return tip if tip.ready or self.status.ready else replace(tip, ready=await self._newest_valid(tip, apply))

    async def _try(self, tree: Tree, apply: Apply) -> Outcome:
        """Nothing live changes unless the tree builds and its workers start."""
        build = await asyncio.to_thread(self._builder.build, tree)
        if build.snapshot is None:
            return Outcome(build.revision, build.diagnostics)
        if isinstance(applied := await apply(build.snapshot), Plan):
            return Outcome(build.revision, build.diagnostics, Ready(build.snapshot, applied, build.parsed))
        return Outcome(build.revision, (*applied, *build.diagnostics))

    async def _newest_valid(self, tip: Outcome, apply: Apply) -> Ready | None:
        """What the replicas that were running when the tip broke are serving."""
        if self._searched == tip.revision:
            return None
        lacks_secret, earlier = False, self._source.earlier()
        while tree := await asyncio.to_thread(next, earlier, None):
            if (outcome := await self._try(tree, apply)).ready:
                return outcome.ready
            lacks_secret |= any(diagnostic.code == "missing-secret" for diagnostic in outcome.diagnostics)
        self._searched = None if lacks_secret else tip.revision
        return None
