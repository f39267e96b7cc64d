"""Tools that are not Python's. Without one a test is skipped, except in CI, where it fails."""

import os
import pwd
import shutil
import subprocess

import pytest

from tests.support.repo import PROJECT

NODE = PROJECT / "tests" / "node"


def lacking(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or lacking(f"needs {names[0]} on PATH")


def node(major=20):
    if not (NODE / "node_modules").is_dir():
        lacking("needs the npm packages in tests/node, which `make test` installs")
    path = program("node")
    if int(subprocess.check_output([path, "--version"], text=True)[1:].split(".")[0]) < major:
        lacking(f"needs Node {major} or later")
    return path


def npm_server(name):
    """The command of one of the example servers. Only over stdio: their HTTP mode binds every interface."""
    return [node(), str(NODE / f"node_modules/@modelcontextprotocol/server-{name}/dist/index.js"), "--stdio"]


def unprivileged():
    """For a server that refuses to run as root."""
    return pwd.getpwuid(os.getuid()) if os.getuid() else pwd.getpwnam("nobody")
