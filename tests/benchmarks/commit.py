"""Times a one-file commit among many HTTP tools: from the ref's update until a listening client is told."""

import argparse
import asyncio
import json
import os
import platform
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.backend import Backend
from tests.support.clients import STATELESS, TOOLS, listening, post
from tests.support.repo import Repo, server
from tests.support.serving import Serving

FUNCTION = """\
kind: Function
name: {name}
description: Look up one record of the kind {name}.
mcp: true
inputSchema:
  type: object
  properties:
    id: {{type: string, description: The record's id.}}
    limit: {{type: integer, description: The most rows to give.}}
  required: [id]
http:
  url: ${{var.API}}/{name}/${{args.id}}
"""


def functions(names):
    return "---\n".join(FUNCTION.format(name=name) for name in names)


async def time_commits(repo, serving, names, count):
    times = []
    async with listening(serving.url(), STATELESS) as (_, heard):
        for number in range(count):
            commit = repo.commit({"tools/0.yaml": functions([*names, f"new_{number}"])})
            await asyncio.sleep(0.3)  # Let the pass that this commit's own file events set off end.
            started = time.perf_counter()
            repo.git("update-ref", "refs/heads/live", commit)
            await heard.until(TOOLS)
            times.append((time.perf_counter() - started) * 1000)
            result = post(serving.url(), "tools/call", name=f"new_{number}", arguments={"id": "1"}).json()["result"]
            assert result["structuredContent"] == {"ok": True}
            assert serving.applied(commit)["parsed"] == 1
    return sorted(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100)
    parser.add_argument("--tools-per-file", type=int, default=100)
    parser.add_argument("--commits", type=int, default=30)
    options = parser.parse_args()
    names = [[f"tool_{file}_{n}" for n in range(options.tools_per_file)] for file in range(options.files)]
    with tempfile.TemporaryDirectory() as scratch, Backend() as backend:
        repo = Repo(Path(scratch))
        files = {f"tools/{file}.yaml": functions(each) for file, each in enumerate(names)}
        repo.git("branch", "live", repo.commit({"shop.yaml": server(vars={"API": backend.url}), **files}))
        started = time.perf_counter()
        with Serving(repo.path, "--ref", "live") as serving:
            ready = time.perf_counter() - started
            times = asyncio.run(time_commits(repo, serving, names[0], options.commits))
            resident = subprocess.check_output(["ps", "-o", "rss=", "-p", str(serving.process.pid)])
    figures = {
        "tools": options.files * options.tools_per_file,
        "commit_ms": {"median": round(statistics.median(times)), "best": round(times[0]), "worst": round(times[-1])},
        "start_seconds": round(ready, 1),
        "resident_mib": int(resident) // 1024,
        "machine": f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}",
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
