"""deploy/Dockerfile without a container engine.

The build stage's own commands are run. This machine's /usr stands in for the base image and its packages.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

from tests.support.outside import lacking, program
from tests.support.rendering import DEPLOY
from tests.support.repo import PROJECT, write
from tests.support.serving import PATIENCE, Lines, json_line

DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
_VENV = "/opt/reconciler"
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc")


class Image:
    def __init__(self, folder):
        if os.getuid():
            lacking("needs root, to run containers as the image's own user")
        for name in ("bwrap", "setpriv", "tini"):
            program(name)
        version = re.search(r"BASE=python:(\d+\.\d+)", DOCKERFILE)[1]
        self._python = Path(program(f"python{version}")).resolve()
        self._folder = folder
        # A venv cannot be moved, so it is made where it will be mounted.
        _, build, final = re.split(r"(?m)^FROM .*", DOCKERFILE.replace(_VENV, str(folder / "venv")))
        self._build(_instructions(build))
        self.env = {"PATH": "/usr/local/bin:/usr/bin:/bin"}
        settings = dict(_instructions(final))
        for word, rest in _instructions(final):
            if word == "ENV":
                name, value = rest.split("=", 1)
                self.env[name] = value.replace("$PATH", self.env["PATH"])
        self.entrypoint, self.cmd = json.loads(settings["ENTRYPOINT"]), json.loads(settings["CMD"])
        self.user = tuple(map(int, settings["USER"].split(":")))
        self._workdir = settings["WORKDIR"]
        uid, gid, name = re.search(r"useradd --uid (\d+) --gid (\d+) .*?(\w+)\s+&&", settings["RUN"]).groups()
        self.env["HOME"] = f"/home/{name}"
        write(folder, {"passwd": f"{name}:x:{uid}:{gid}::/home/{name}:/bin/sh\n"})

    def _build(self, instructions):
        source, tools = self._folder / "src", self._folder / "bin"
        tools.mkdir()
        (tools / "python").symlink_to(self._python)
        let_in = re.findall(r"(?m)^!(.*)", (PROJECT / ".dockerignore").read_text())
        for word, rest in instructions:
            if word == "COPY":
                *names, to = rest.split()
                for name in names:
                    assert name in let_in
                    (source / to).mkdir(parents=True, exist_ok=True)
                    if (PROJECT / name).is_dir():
                        shutil.copytree(PROJECT / name, source / to, dirs_exist_ok=True)
                    else:
                        shutil.copy(PROJECT / name, source / to)
            elif word == "RUN":
                script = f"PATH={shlex.quote(str(tools))}:$PATH; {rest}"
                result = subprocess.run(["sh", "-c", script], cwd=source, capture_output=True, text=True)
                assert result.returncode == 0, result.stdout + result.stderr
        shutil.rmtree(source)

    def sandbox(self, mounts, user, env):
        """The start of a command: a read-only root, no capabilities, and this environment alone.

        `mounts` has, by the path inside, the path outside and whether it is writable.
        """
        own = (self._folder / "venv", self._folder / "bin", self._python.parents[1])
        mounts = {path: (path, False) for path in _SYSTEM if os.path.exists(path)} | mounts
        mounts |= {"/etc/passwd": (self._folder / "passwd", False)} | {str(path): (path, False) for path in own}
        words = [program("bwrap"), "--unshare-pid", "--as-pid-1", "--proc", "/proc", "--dev", "/dev", "--clearenv"]
        for inside, (outside, is_writable) in mounts.items():
            words += [word for parent in reversed(Path(inside).parents) for word in ("--dir", parent)]
            words += ["--bind" if is_writable else "--ro-bind", outside, inside]
        words += ["--dir", self._workdir, "--chdir", self._workdir, "--remount-ro", "/"]
        words += [word for pair in (self.env | env).items() for word in ("--setenv", *pair)]
        uid, gid = user
        return [*words, "setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups", "--bounding-set=-all"]


class Container:
    def __init__(self, sandbox, command):
        self._sandbox = sandbox
        told, telling = os.pipe()
        self._process = subprocess.Popen(
            [sandbox[0], "--info-fd", str(telling), *sandbox[1:], *command],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            pass_fds=[telling],
        )
        os.close(telling)
        with open(told) as info:
            self.pid = json.load(info)["child-pid"]
        self.log = Lines(self._process.stdout, json_line)

    def said(self, text):
        return self.log.wait(lambda line: text in line.get("line", line["event"]))

    def execute(self, *command):
        """Beside its first process, and as that is run."""
        first = Path(f"/proc/{self.pid}")
        env = dict(pair.split("=", 1) for pair in (first / "environ").read_text().split("\0") if pair)
        as_user = self._sandbox[self._sandbox.index("setpriv") :]
        inside = [program("nsenter"), f"--target={self.pid}", "--mount", "--pid", "--root", "--wd", *as_user]
        return subprocess.run([*inside, *command], capture_output=True, text=True, timeout=PATIENCE, env=env)

    def stop(self):
        """As an engine does: SIGTERM to its first process. Gives the exit status."""
        os.kill(self.pid, signal.SIGTERM)
        return self._process.wait(PATIENCE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
            self._process.wait(PATIENCE)


def _instructions(stage):
    return re.findall(r"(?m)^([A-Z]+) (.*)", stage.replace("\\\n", " "))
