"""Waiting for a process that is not our child."""

import contextlib
import os
import select
from pathlib import Path

from tests.support.serving import PATIENCE


def ended(pid):
    try:
        descriptor = os.pidfd_open(pid)
    except ProcessLookupError:
        return True
    try:
        return bool(select.select([descriptor], [], [], PATIENCE)[0])
    finally:
        os.close(descriptor)


def naming(text):
    """The arguments of each process that has this text among them, by its id."""
    found = {}
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if text in (arguments := path.read_text(errors="replace")):
                found[int(path.parent.name)] = arguments
    return found
