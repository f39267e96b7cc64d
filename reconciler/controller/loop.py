"""The control loop. A wake-up says only "look now": one pass runs at a time, and each reads the source afresh."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace

import structlog

from reconciler.controller.live import Live
from reconciler.controller.memory import Memory
from reconciler.controller.outcome import Outcome
from reconciler.controller.passes import Passes
from reconciler.manifest.build import Builder
from reconciler.model.diagnostics import Diagnostic
from reconciler.model.errors import Interrupted, Unreachable
from reconciler.model.status import Event, Happening, Hold, Status
from reconciler.model.waiting import wait_at_most
from reconciler.server.metrics import Metrics
from reconciler.source import Source
from reconciler.source.watch import Watcher

log = structlog.get_logger()

_NUDGE_EVERY = 1.0
_CATCH_UP_WAIT = 3.0
_SAVE_WAIT = 1.0


class Controller:
    def __init__(
        self, source: Source, builder: Builder, live: Live, memory: Memory, metrics: Metrics, interval: float
    ) -> None:
        self.metrics = metrics
        self.auth_warnings: Callable[[], list[Diagnostic]] = list
        self.has_looked = asyncio.Event()
        """Set once the first pass has ended."""
        self._status = replace(memory.recalled.status(), source=source.name)
        """As of the last pass."""
        self._source = source
        self._passes = Passes(source, builder, live.apply)
        self._live = live
        self._memory = memory
        self._interval = interval
        self._turn = asyncio.Lock()
        """Held by a pass, or by an operator's command."""
        self._wake = asyncio.Event()
        self._next_pass = asyncio.Event()
        """Set when the next pass to begin has ended."""
        self._saved = asyncio.Event()
        self._saved.set()
        self._nudge_at = 0.0
        self._is_untidy = False

    async def run(self) -> None:
        watcher = Watcher(self._wake.set)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(watcher.run())
            try:
                await self._loop(watcher)
            finally:
                self._source.interrupt()

    @property
    def news(self) -> asyncio.Event:
        return self._live.news

    async def status(self) -> Status:
        """What this says is live is also what a restart would come back to, unless the disk is slow."""
        await wait_at_most(_SAVE_WAIT, self._saved)
        return replace(
            self._status,
            live=self._live.snapshot,
            diagnostics=(
                *self._status.diagnostics,
                *self._live.warnings,
                *self._memory.warnings,
                *self.auth_warnings(),
            ),
            upstreams=self._live.upstreams(),
            audiences=self._live.gateway.audiences(),
        )

    async def sync(self) -> None:
        """Returns once a pass that began after this call has ended."""
        self._wake.set()
        await self._next_pass.wait()

    def nudge(self) -> None:
        """A wake-up on an outsider's word. All who ask within a second share one, which comes after them all."""
        loop = asyncio.get_running_loop()
        if (now := loop.time()) >= self._nudge_at:
            self._nudge_at = max(now, self._nudge_at + _NUDGE_EVERY)
            loop.call_at(self._nudge_at, self._wake.set)

    async def catch_up(self) -> None:
        """`sync` on a client's behalf, for a short while."""
        self.nudge()
        await wait_at_most(_CATCH_UP_WAIT, self._next_pass)

    async def suspend(self) -> None:
        async with self._next_turn():
            if not self._status.hold.suspended:
                self._hold(replace(self._status.hold, suspended=True), "suspended", "no commit is applied until resume")
        await self.sync()

    async def resume(self) -> None:
        async with self._next_turn():
            if self._status.hold:
                self._hold(Hold(), "resumed", "the source is followed again")
        await self.sync()

    async def roll_back(self, revision: str | None) -> None:
        async with self._next_turn():
            await self._conclude(self._passes.roll_back(self._status, revision))
        self._wake.set()

    def _hold(self, hold: Hold, outcome: Happening, summary: str) -> None:
        self._status = replace(self._status, hold=hold).noting(Event.of(self._status.applied, outcome, summary, 0))
        log.info(outcome, live=self._status.live.revision[:12] or None)

    @contextlib.asynccontextmanager
    async def _next_turn(self) -> AsyncIterator[None]:
        """An operator does not wait behind a silent remote. The pass that is cut short starts again afterwards."""
        with self._source.interrupted():
            await self._turn.acquire()
        try:
            yield
        finally:
            self._turn.release()

    async def _loop(self, watcher: Watcher) -> None:
        failures = 0
        while True:
            self._wake.clear()
            this_pass, self._next_pass = self._next_pass, asyncio.Event()
            outcome = await self._pass()
            this_pass.set()
            self.has_looked.set()
            async with self._turn:
                watcher.follow(await asyncio.to_thread(self._source.watched))
                await asyncio.to_thread(self._tidy)
            failures = failures + 1 if outcome.failure else 0
            await wait_at_most(outcome.delay(self._status.state, self._interval, failures), self._wake)

    async def _pass(self) -> Outcome:
        while True:
            with contextlib.suppress(Interrupted):
                async with self._turn:
                    return await self._conclude(self._passes.look(self._status))

    async def _conclude(self, attempt: Awaitable[Outcome]) -> Outcome:
        started = time.monotonic()
        outcome = await attempt
        seconds = round(time.monotonic() - started, 4)
        self._status, lines = outcome.report(self._status, seconds)
        self.metrics.count_pass("unreachable" if outcome.failure else self._status.state, seconds)
        self._saved.clear()
        try:
            await self._memory.save(self._status, self._live.gateway.widgets)
        finally:
            self._saved.set()
            self._live.announce()
            for line in lines:
                log.log(line.level, line.event, **line.fields)
        return outcome

    def _tidy(self) -> None:
        try:
            self._source.keep(self._memory.key, self._status.trail)
            self._is_untidy = False
        except Interrupted:
            pass
        except Unreachable as error:
            if not self._is_untidy:
                log.warning("cannot tidy the git cache", reason=str(error))
            self._is_untidy = True
            with contextlib.suppress(Unreachable):
                self._source.repair()
