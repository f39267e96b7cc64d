"""Tools that are not Python's. Without one a test is skipped, except in CI, where it fails."""

import os
import shutil

import pytest

from tests.support.repo import PROJECT

NODE = PROJECT / "tests" / "node"


def _lacking(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or _lacking(f"needs {names[0]} on PATH")


def node():
    if not (NODE / "node_modules").is_dir():
        _lacking("needs the npm packages in tests/node, which `make test` installs")
    return program("node")
