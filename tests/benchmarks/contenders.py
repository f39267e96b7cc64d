"""The servers that are measured, each with the same tools and its log in a file. FastMCP logs only warnings."""

import asyncio
import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

from tests.benchmarks.wire import Wire
from tests.support.ports import free_port
from tests.support.repo import Repo, server, write
from tests.support.serving import COMMAND

OURS = """\
kind: Function
name: {name}
description: Look up one record of the kind {name}.
mcp: true
inputSchema:
  type: object
  properties:
    id: {{type: string, description: The id of a {name} record.}}
    limit: {{type: integer, description: The most rows to give.}}
  required: [id]
http:
  url: ${{var.API}}/{name}/${{args.id}}
"""
TOOLBOX = """\
kind: tool
name: {name}
type: http
source: api
method: GET
path: /{name}/{{{{.id}}}}
description: Look up one record of the kind {name}.
pathParams:
  - {{name: id, type: string, description: The id of a {name} record.}}
queryParams:
  - {{name: limit, type: integer, description: The most rows to give., required: false}}
"""
PATIENCE = 180


def names_in(tools, per_file):
    """For each file, its tools."""
    return [[f"tool_{n}" for n in range(start, min(start + per_file, tools))] for start in range(0, tools, per_file)]


@contextlib.contextmanager
def process(command, log):
    env = {name: value for name, value in os.environ.items() if not name.startswith("RECONCILER_")}
    with open(log, "wb") as out:
        started = subprocess.Popen(
            [*map(str, command)], stdout=out, stderr=out, env=env | {"FASTMCP_CHECK_FOR_UPDATES": "off"}
        )
    try:
        yield started
    finally:
        started.kill()
        started.wait()


class Contender:
    path = "/mcp"
    can_change = True

    def __init__(self, folder, api, files):
        self.folder, self.api, self.files = folder, api, files
        self.names = [name for names in files for name in names]
        self.added = 0
        folder.mkdir(parents=True)
        self.write()

    @contextlib.asynccontextmanager
    async def running(self):
        """Ready is when its last tool can be called."""
        self.port = free_port()
        command, started = self.command(), time.perf_counter()
        with process(command, self.folder / "log") as self.process:
            async with asyncio.timeout(PATIENCE):
                while not await self._answers():
                    assert self.process.poll() is None, (self.folder / "log").read_text()[-2000:]
                    await asyncio.sleep(0.05)
            self.start_seconds = time.perf_counter() - started
            yield self

    async def _answers(self):
        with contextlib.suppress(ConnectionError), contextlib.closing(await self.connect()) as wire:
            return await wire.call(self.names[-1], 0)

    def connect(self, *generation):
        return Wire.open(self.port, self.path, *generation)

    def stage(self):
        """Gives the name of one more tool for the first file, and the step that makes that change."""
        self.added += 1
        return (name := f"new_{self.added}"), self.change(self.text([*self.files[0], name]))

    def text(self, names):
        return "---\n".join(self.template.format(name=name) for name in names)

    def resident_mb(self):
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6

    def cpu_seconds(self):
        """Its own, and that of the children that it has waited for."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


class Ours(Contender):
    title, path, template, options = "reconciler", "/mcp/shop", OURS, ()

    def write(self):
        self.repo = Repo(self.folder / "repo")
        self.repo.git("config", "gc.auto", "0")
        self.repo.git("branch", "live", self.repo.commit(self.manifests()))

    def manifests(self):
        tools = {file_of(number): self.text(names) for number, names in enumerate(self.files)}
        return {"shop.yaml": server(vars={"API": self.api}), **tools}

    def command(self):
        where = ("--port", self.port, "--admin-port", 0, "--state-dir", self.folder / "state")
        return [*COMMAND, "serve", self.repo.path, "--ref", "live", *where, *self.options]

    def change(self, text):
        return self.committed({file_of(0): text})

    def committed(self, files):
        commit = self.repo.commit(files)
        return lambda: self.repo.git("update-ref", "refs/heads/live", commit)


def file_of(number):
    return f"tools/{number // 500}/{number}.yaml"


class OursInPython(Ours):
    template = OURS.partition("http:")[0] + "python: /code/records.py:{name}\n"
    options = ("--allow-exec",)

    def manifests(self):
        function = "def {0}(id, limit):\n    return {{'target': f'/{0}/{{id}}?limit={{limit}}'}}\n"
        return super().manifests() | {"code/records.py": "".join(map(function.format, self.names))}


class OurSidecar(Ours):
    def manifests(self):
        return {"shop.yaml": server(upstreams=[{"id": "app", "url": self.api, "expose": "*"}])}


class Toolbox(Contender):
    title, template = "Toolbox", TOOLBOX

    def write(self):
        source = f"kind: source\nname: api\ntype: http\nbaseUrl: {self.api}\nallowedIpRanges: [127.0.0.1/32]\n"
        files = {f"{number}.yaml": self.text(names) for number, names in enumerate(self.files)}
        write(self.folder / "config", {"source.yaml": source, **files})

    def command(self):
        from toolbox_server.main import get_binary_path

        os.chmod(binary := get_binary_path(), 0o755)
        return [binary, "--config-folder", self.folder / "config", "--port", self.port, "--disable-version-check"]

    def change(self, text):
        draft = write(self.folder, {"draft": text}) / "draft"
        return lambda: draft.replace(self.folder / "config" / "0.yaml")


class FastMcp(Contender):
    title, can_change = "FastMCP", False

    def write(self):
        write(self.folder, {"names": "\n".join(self.names)})

    def command(self):
        return [sys.executable, "-m", "tests.benchmarks.on_fastmcp", self.port, self.api, self.folder / "names"]


class FastMcpProxy(FastMcp):
    def command(self):
        return super().command()[:-1]
