"""Clearing away what is damaged."""

import shutil
from pathlib import Path


def remove(path: Path) -> None:
    """Whether it is a file, a folder or nothing."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
