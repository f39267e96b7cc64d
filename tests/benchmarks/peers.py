"""Us, MCP Toolbox and FastMCP, in turns. Each figure is the median of the rounds."""

import statistics
from collections import defaultdict
from typing import NamedTuple

from tests.benchmarks import measures
from tests.benchmarks.contenders import FastMcp, FastMcpProxy, Ours, OurSidecar, Toolbox, names_in

TITLES = [each.title for each in (Ours, Toolbox, FastMcp)]


class Work(NamedTuple):
    title: str
    unit: str
    must: float
    """How many times better than the peer."""
    aim: float
    peer: str = Toolbox.title

    def lead(self, figures):
        ours, theirs = figures[Ours.title], figures[self.peer]
        return ours / theirs if self.unit == "calls/s" else theirs / ours


CHANGE = Work("One file changed, 10,000 tools", "ms", 75, 200)
START = Work("Start to ready, 10,000 tools", "ms", 2, 4)
LIST = Work("All of tools/list, 10,000 tools", "ms", 1.2, 3)
FIRST_LIST = LIST._replace(title="The first tools/list after a start")
CALLS = Work("8 callers, 1,000 tools", "calls/s", 1, 2)
MEMORY = Work("Resident memory, 10,000 tools", "MB", 1 / 1.25, 1 / 0.8)
LATER_MEMORY = MEMORY._replace(title="Resident memory after the changes")
SIDECAR = Work("Through a sidecar, 8 callers", "calls/s", 2, 5, FastMcp.title)


async def run(folder, api, rounds, seconds):
    samples = {
        work: defaultdict(list) for work in (CHANGE, START, LIST, FIRST_LIST, CALLS, MEMORY, LATER_MEMORY, SIDECAR)
    }
    for turn in range(rounds):
        home, kinds = folder / str(turn), [Ours, Toolbox, FastMcp]
        for kind in kinds[turn % 3 :] + kinds[: turn % 3]:
            async with kind(home / f"large-{kind.title}", api, names_in(10_000, 100)).running() as large:
                samples[START][kind.title].append(large.start_seconds * 1000)
                first, *later = await measures.list_ms(large, 6)
                samples[FIRST_LIST][kind.title].append(first)
                samples[LIST][kind.title].append(statistics.median(later))
                samples[MEMORY][kind.title].append(large.resident_mb())
                if kind.can_change:
                    samples[CHANGE][kind.title].append(await measures.change_ms(large, 9 if kind is Ours else 2))
                    samples[LATER_MEMORY][kind.title].append(large.resident_mb())
            async with kind(home / f"small-{kind.title}", api, names_in(1000, 100)).running() as small:
                samples[CALLS][kind.title].append(await measures.calls_per_second(small, seconds))
        async with Toolbox(home / "upstream", api, names_in(10, 100)).running() as upstream:
            for kind in (OurSidecar, FastMcpProxy):
                url = f"http://127.0.0.1:{upstream.port}/mcp"
                async with kind(home / f"before-{kind.title}", url, upstream.files).running() as sidecar:
                    samples[SIDECAR][kind.title].append(await measures.calls_per_second(sidecar, seconds))
    return {work: {who: statistics.median(all) for who, all in each.items()} for work, each in samples.items()}


def rows(results):
    yield "Work", *TITLES, "Our lead", "Must reach", "Aim"
    for work, figures in results.items():
        cells = (f"{figures[who]:,.0f} {work.unit}" if who in figures else "" for who in TITLES)
        verdict = "" if work.lead(figures) >= work.must else ", **missed**"
        yield work.title, *cells, f"{work.lead(figures):.3g}x", f"{work.must:g}x{verdict}", f"{work.aim:g}x"


def plot(results):
    """As SVG: bars for each kind of work, on a scale of its own."""
    parts, y = [], 8
    for work, figures in results.items():
        better = "more" if work.unit == "calls/s" else "less"
        parts.append(f'<text x="12" y="{y + 16}" font-weight="bold">{work.title} ({better} is better)</text>')
        y += 24
        for who in (who for who in TITLES if who in figures):
            width = max(440 * figures[who] / max(figures.values()), 1)
            colour = "#2a58c9" if who == Ours.title else "#aab2be"
            parts.append(f'<text x="12" y="{y + 12}">{who}</text>')
            parts.append(f'<rect x="96" y="{y}" width="{width:.0f}" height="15" fill="{colour}"/>')
            parts.append(f'<text x="{width + 102:.0f}" y="{y + 12}">{figures[who]:,.0f} {work.unit}</text>')
            y += 19
        y += 6
    start = f'<svg xmlns="http://www.w3.org/2000/svg" width="660" height="{y}" font-family="sans-serif" font-size="13">'
    return "\n".join([start, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
