"""Waiting for a process that is not our child."""

import os
import select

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
