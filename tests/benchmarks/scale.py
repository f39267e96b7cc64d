"""Us alone, as the repository and the audience grow."""

import statistics
import time

from tests.benchmarks import measures
from tests.benchmarks.contenders import Ours, OursInPython, names_in
from tests.benchmarks.wire import HANDSHAKE, STATELESS
from tests.support.serving import run

SIZES = (10, 1000, 10_000, 50_000)
_IDLE_SECONDS = 20


async def sizes(folder, api):
    yield "Tools", "In a file", "Start", "Memory", "One-file commit", "Full recompile", "Slowest call in it", "Idle CPU"
    for per_file in (100, 1):
        for tools in SIZES:
            async with Ours(folder / f"{tools}-{per_file}", api, names_in(tools, per_file)).running() as ours:
                memory, commit = ours.resident_mb(), await measures.change_ms(ours, 9)
                idle = await measures.idle_percent(ours, _IDLE_SECONDS)
                times = (f"{each:,.0f} ms" for each in (commit, *await measures.recompile_ms(ours)))
                yield f"{tools:,}", per_file, f"{ours.start_seconds:.1f} s", f"{memory:.0f} MB", *times, f"{idle:.1f}%"


async def others(folder, api, seconds):
    yield "Work", "Figure"
    for name, generation in (("stateless", STATELESS), ("handshake", HANDSHAKE)):
        for listeners in (500, 5000):
            async with Ours(folder / f"{name}-{listeners}", api, names_in(10, 100)).running() as ours:
                took = await measures.notify_ms(ours, listeners, generation)
                yield f"A commit, until the last of {listeners:,} {name} listeners is told", f"{took:,.0f} ms"
    for title, kind, generation in (
        ("Handshake clients", Ours, HANDSHAKE),
        ("Python functions", OursInPython, STATELESS),
    ):
        async with kind(folder / title, api, names_in(1000, 100)).running() as ours:
            rate = await measures.calls_per_second(ours, seconds, generation)
            yield f"{title}, 8 callers, 1,000 tools", f"{rate:,.0f} calls/s"
    ours, taken = Ours(folder / "diff", api, names_in(10_000, 100)), []
    name, _ = ours.stage()
    for _ in range(3):
        started = time.perf_counter()
        assert f"+ tool shop/{name}" in run("diff", ours.repo.path, "--ref", "HEAD", "--base", "live").stdout
        taken.append(time.perf_counter() - started)
    yield "`diff` of one file, 10,000 tools", f"{statistics.median(taken):.1f} s"
