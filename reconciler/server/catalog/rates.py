"""Rate limits. A caller's window opens with its first call of a tool, so each costs one entry, whatever the rate."""

import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from reconciler.model import limits
from reconciler.model.rate import Rate


@dataclass(slots=True)
class _Window:
    closes_at: float
    calls: int = 0


class Rates:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._windows: dict[int, OrderedDict[Hashable, _Window]] = defaultdict(OrderedDict)
        """By their length, so that in each table the first is the next to close."""

    def __len__(self) -> int:
        return sum(map(len, self._windows.values()))

    def wait(self, key: Hashable, rate: Rate) -> float:
        """0 if this call may go ahead, which counts it. Otherwise the seconds until one may."""
        now, windows = self._clock(), self._windows[rate.seconds]
        while windows and next(iter(windows.values())).closes_at <= now:
            windows.popitem(last=False)
        window = windows.setdefault(key, _Window(now + rate.seconds))
        if len(windows) > limits.RATE_WINDOWS:
            windows.popitem(last=False)
        if window.calls >= rate.calls:
            return window.closes_at - now
        window.calls += 1
        return 0
