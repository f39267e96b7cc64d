"""Running git, with a deadline and without a terminal."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path
from typing import Any

from git import Git, GitCommandNotFound

from reconciler.model.errors import Unreachable

_ENVIRONMENT = {
    "GIT_ALLOW_PROTOCOL": "https:http:ssh:file",
    "GIT_NO_LAZY_FETCH": "1",  # A partial clone would fetch into the user's repository.
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
}


class GitRunner:
    """GitPython's command wrapper alone: its object API is slow, and wrong when threads share it."""

    def __init__(self, timeout: float) -> None:
        self.git_dir: Path | None = None
        self._timeout = timeout
        self._running: subprocess.Popen[bytes] | None = None
        self._closed = False

    def text(self, *arguments: str) -> str:
        return os.fsdecode(self.run(*arguments).stdout).rstrip("\n")

    def run(self, *arguments: str, stdin: bytes = b"", may_say_no: bool = False) -> subprocess.CompletedProcess[bytes]:
        """With `may_say_no`, exit status 1 is an answer."""
        command = ["git", *([f"--git-dir={self.git_dir}"] if self.git_dir else []), *arguments]
        git: Any = Git()
        try:
            # Its own process group, so that a kill also reaches ssh and git's other helpers.
            handle = git.execute(
                command, as_process=True, istream=subprocess.PIPE, env=_ENVIRONMENT, start_new_session=True
            )
        except GitCommandNotFound:
            raise Unreachable("cannot start git; see that it is on PATH") from None
        process: subprocess.Popen[bytes] = handle.proc
        self._running = process
        try:
            if self._closed:
                raise Unreachable("shutting down")
            stdout, stderr = process.communicate(stdin, self._timeout)
        except subprocess.TimeoutExpired:
            raise Unreachable(f"git did not finish within {self._timeout:g} s (--git-timeout)") from None
        finally:
            self._kill()
            self._running = None
            process.wait()
        if process.returncode and not (may_say_no and process.returncode == 1):
            said = without_credentials(" ".join(stderr.decode(errors="replace").split()))
            raise Unreachable(f"git: {said[:500] or f'exit status {process.returncode}'}")
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def close(self) -> None:
        self._closed = True
        self._kill()

    def _kill(self) -> None:
        if (process := self._running) and process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def without_credentials(text: str) -> str:
    return re.sub(r"(https?://)[^/\s]*@", r"\1", text)
