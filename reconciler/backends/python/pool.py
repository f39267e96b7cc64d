"""The workers of one version of one folder. A worker runs one call at a time, so killing it ends no other."""

import asyncio
import contextlib
import json
import posixpath
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from reconciler.backends.call import Call, Values
from reconciler.backends.lifetime import Uses
from reconciler.backends.process import Child
from reconciler.backends.secrets import Secrets
from reconciler.model import limits
from reconciler.model.backend import Python
from reconciler.model.diagnostics import Diagnostic
from reconciler.model.errors import ToolError
from reconciler.model.redaction import redact
from reconciler.model.values import Json, clipped

_COMMAND = (sys.executable, "-P", "-B", "-u", str(Path(__file__).with_name("worker.py")))
_IDLE_SECONDS = 60
_GRACE_SECONDS = 2
_LONGEST_ERROR = 2000


class _ImportFailed(ToolError):
    def __init__(self, file: str, line: int, reason: str) -> None:
        super().__init__(f"The tool's code could not be imported ({reason}).")
        self.diagnostic = Diagnostic(file, line, 1, "import-failed", f"{reason}; correct it, or install what it needs")


@dataclass(eq=False)
class _Worker:
    child: Child
    env: dict[str, str]
    last_used: float = field(default_factory=time.monotonic)


class Pool:
    def __init__(self, server: str, handlers: Sequence[Python], secrets: Secrets) -> None:
        """The handlers have the same code and the same `env`."""
        assert handlers[0].code
        self._server, self._code, self._env = server, handlers[0].code, handlers[0].env
        self._handlers = sorted(set(map(_name, handlers)))
        self._secrets = secrets
        self._folder = Path(tempfile.mkdtemp(prefix="reconciler-handlers-"))
        self._workers: set[_Worker] = set()
        self._idle: list[_Worker] = []
        """The last one used comes last, and is used next, so that the others can be let go."""
        self._slots = asyncio.Semaphore(limits.WORKERS)
        self._uses = Uses()
        self._ending: set[asyncio.Task[None]] = set()
        self._trimming = asyncio.create_task(self._trim())

    def runs(self, python: Python) -> bool:
        return _name(python) in self._handlers

    async def start(self) -> Diagnostic | None:
        first = posixpath.join(self._code.folder, self._handlers[0][0])
        try:
            await asyncio.to_thread(self._write)
            async with asyncio.timeout(limits.IMPORT_SECONDS):
                self._idle.append(await self._spawn(Values(self._server, self._secrets)))
        except _ImportFailed as failure:
            return failure.diagnostic
        except TimeoutError:
            return _ImportFailed(first, 1, f"importing took over {limits.IMPORT_SECONDS} s").diagnostic
        except (ToolError, OSError) as error:
            return _ImportFailed(first, 1, str(error).removesuffix(".")).diagnostic
        return None

    async def run(self, python: Python, call: Call) -> Any:
        with self._uses.one():
            async with self._slots:
                worker = self._take(call.environment(self._env)) or await self._spawn(call)
                try:
                    message = {"handler": _name(python), "arguments": call.arguments, "caller": call.who}
                    await worker.child.send(to_json(message))
                    while "progress" in (reply := await self._reply(worker)):
                        await call.client.progress(*reply["progress"])
                except BaseException:  # A timeout, a cancellation or a crash: nothing else stops a running function.
                    self._end(worker)
                    raise
                worker.last_used = time.monotonic()
                self._idle.append(worker)
        if "error" in reply:
            raise ToolError(clipped(redact(reply["error"], call.sent_secrets), _LONGEST_ERROR))
        return reply["result"]

    async def retire(self) -> None:
        await self._uses.none()
        await self.close()

    async def close(self) -> None:
        self._trimming.cancel()
        for worker in list(self._workers):
            self._end(worker, _GRACE_SECONDS if worker in self._idle else 0)
        await asyncio.gather(*self._ending)
        await asyncio.to_thread(shutil.rmtree, self._folder, ignore_errors=True)

    def _write(self) -> None:
        """A copy, so that a late import in an old worker still gets the old code."""
        for path, data in self._code.files.items():
            target = self._folder / posixpath.relpath(path, self._code.folder or ".")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(data)
            target.chmod(0o700 if data.startswith(b"#!") else 0o600)

    def _take(self, env: dict[str, str]) -> _Worker | None:
        while self._idle:
            if (worker := self._idle.pop()).env == env and worker.child.exit_status is None:
                return worker
            self._end(worker, _GRACE_SECONDS)  # It has died, or has a secret that has since changed.
        return None

    async def _spawn(self, values: Values) -> _Worker:
        env = values.environment(self._env)
        name = f"{self._server}: {self._code.folder or '.'}/"
        try:
            worker = _Worker(await Child.start(name, _COMMAND, env, values.sent_secrets, self._folder), env)
        except (OSError, ValueError) as error:
            raise ToolError(f"A worker could not be started ({type(error).__name__}).") from None
        self._workers.add(worker)
        try:
            await worker.child.send(json.dumps(self._handlers).encode())
            if failed := (await self._reply(worker)).get("failed"):
                file, line, reason = failed
                reason = clipped(redact(reason, values.sent_secrets), _LONGEST_ERROR)
                raise _ImportFailed(posixpath.join(self._code.folder, file), line, reason)
        except BaseException:
            self._end(worker)
            raise
        return worker

    async def _reply(self, worker: _Worker) -> Json:
        try:
            line = await worker.child.receive()
        except ValueError:
            raise ToolError(f"The result is past the limit of {limits.mebibytes(limits.REPLY_BYTES)}.") from None
        with contextlib.suppress(ValueError):
            reply: Json = from_json(line)
            return reply
        if line.endswith(b"\n"):
            raise ToolError("The result is nested too deeply.")
        await worker.child.end(_GRACE_SECONDS)
        raise ToolError(f"The worker ended unexpectedly, with status {worker.child.exit_status}.")

    def _end(self, worker: _Worker, grace: float = 0) -> None:
        if worker in self._workers:
            self._workers.remove(worker)
            self._ending.add(task := asyncio.create_task(worker.child.end(grace)))
            task.add_done_callback(self._ending.discard)

    async def _trim(self) -> None:
        while True:
            await asyncio.sleep(_IDLE_SECONDS)
            while len(self._idle) > 1 and self._idle[0].last_used < time.monotonic() - _IDLE_SECONDS:
                self._end(self._idle.pop(0), _GRACE_SECONDS)


def _name(python: Python) -> tuple[str, str]:
    return posixpath.basename(python.file), python.function
