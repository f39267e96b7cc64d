"""A small disk that can really be filled. It is mounted in a namespace of its own, which needs no root."""

import contextlib
import subprocess
from pathlib import Path

from tests.support.outside import lacking, program
from tests.support.serving import COMMAND


class Volume:
    def __init__(self, path):
        self.path = path
        path.mkdir()
        script = 'mount -t tmpfs -o size=16m none "$0" && echo mounted && read -r _'
        command = [program("unshare"), "--map-root-user", "--mount", "sh", "-c", script, path]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if not self._holder.stdout.readline():
            lacking("needs user namespaces, to mount a small disk")
        target = f"--target={self._holder.pid}"
        self.command = [program("nsenter"), target, "--user", "--mount", "--preserve-credentials", *COMMAND]
        """Runs the reconciler where `path` is the disk."""
        self._filler = Path(f"/proc/{self._holder.pid}/root{path}/filler")

    def fill(self, spare=0):
        with contextlib.suppress(OSError), self._filler.open("ab", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))
        with self._filler.open("ab") as file:
            file.truncate(max(0, file.tell() - spare))

    def empty(self):
        self._filler.unlink(missing_ok=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._holder.communicate()
