"""The control loop. A wake-up says only "look now": one pass runs at a time, and each reads the source afresh."""

import asyncio
import contextlib
import time
from collections.abc import Callable

import structlog

from reconciler.controller.outcome import Outcome, Ready
from reconciler.manifest.build import Build, Builder
from reconciler.model.diagnostics import Diagnostic
from reconciler.model.errors import Unreachable, Unsettled
from reconciler.model.snapshot import Snapshot
from reconciler.model.status import Status
from reconciler.model.tree import Tree
from reconciler.plan import Plan, plan
from reconciler.source import Source
from reconciler.source.watch import Watcher

log = structlog.get_logger()

_CATCH_UP_EVERY = 1.0
_CATCH_UP_WAIT = 3.0


class Controller:
    def __init__(self, source: Source, builder: Builder, interval: float) -> None:
        self.status = Status()
        self._source = source
        self._builder = builder
        self._interval = interval
        self._wake = asyncio.Event()
        self._next_pass = asyncio.Event()
        """Set when the next pass to begin has ended."""
        self._catch_up_at = 0.0
        self._settled: tuple[Tree, Outcome] | None = None
        """The tree that is live, so that looking at it again costs nothing."""
        self._searched: str | None = None
        """A tip whose history holds nothing valid."""

    async def run(self, swap: Callable[[Snapshot, Plan], None]) -> None:
        watcher = Watcher(self._wake.set)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(watcher.run())
            try:
                await self._loop(swap, watcher)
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

    async def _loop(self, swap: Callable[[Snapshot, Plan], None], watcher: Watcher) -> None:
        failures = 0
        while True:
            self._wake.clear()
            this_pass, self._next_pass = self._next_pass, asyncio.Event()
            started = time.monotonic()
            outcome, watched = await asyncio.to_thread(self._look, self.status)
            if outcome.ready:
                swap(outcome.ready.snapshot, outcome.ready.plan)
            self.status = outcome.report(self.status, round(time.monotonic() - started, 4))
            this_pass.set()
            watcher.follow(watched)
            failures = 0 if outcome.revision else failures + 1
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), outcome.delay(self._interval, failures))

    def _look(self, status: Status) -> tuple[Outcome, frozenset[str]]:
        """All of a pass but the swap. It runs in a thread, and changes nothing that is live."""
        for attempts_left in (2, 1, 0):
            try:
                outcome = self._prepare(status)
            except Unreachable as error:
                if isinstance(error, Unsettled) and attempts_left:
                    continue
                outcome = Outcome(diagnostics=(Diagnostic(".", 1, 1, "unreachable", str(error)),))
            except Exception as error:
                log.exception("pass failed")
                message = f"{type(error).__name__} in the reconciler; please report it, with the log"
                outcome = Outcome(diagnostics=(Diagnostic(".", 1, 1, "internal-error", message),))
            break
        return outcome, self._source.watched()

    def _prepare(self, status: Status) -> Outcome:
        tree = self._source.read()
        if self._settled and self._settled[0] is tree:
            return self._settled[1]
        self._settled = None
        tip = self._builder.build(tree)  # Also when it is the same as last time: a missing secret may have arrived.
        build = tip if tip.snapshot or status.ready else self._newest_valid(tip)
        if build.snapshot is None:
            return Outcome(tip.revision, tip.diagnostics)
        if build is tip:
            self._settled = tree, Outcome(tip.revision, tip.diagnostics, Ready(build.snapshot, Plan({}), 0))
        return Outcome(
            tip.revision, tip.diagnostics, Ready(build.snapshot, plan(status.live, build.snapshot), build.parsed)
        )

    def _newest_valid(self, tip: Build) -> Build:
        """What the replicas that were running when the tip broke are serving."""
        lacks_secret = False
        if self._searched != tip.revision:
            for tree in self._source.earlier():
                if (build := self._builder.build(tree)).snapshot:
                    return build
                lacks_secret |= any(diagnostic.code == "missing-secret" for diagnostic in build.diagnostics)
            self._searched = None if lacks_secret else tip.revision
        return tip
