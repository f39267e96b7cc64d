"""Building a source once, for the commands that run nothing from it."""

import tempfile
from pathlib import Path

from reconciler.cli import options
from reconciler.manifest.build import Build, Builder, Settings
from reconciler.source import open_source


def build(
    location: str,
    ref: str | None,
    path: str,
    variables: list[str] | None,
    git_timeout: str,
    *,
    allow_empty: bool,
    server: str | None = None,
) -> Build:
    settings = Settings(options.assignments(variables), options.environment("RECONCILER_VAR_"), allow_empty, server)
    timeout = options.duration("--git-timeout", git_timeout)
    with tempfile.TemporaryDirectory(prefix="reconciler-") as scratch:
        source = open_source(location, ref=ref, path=path, state_dir=Path(scratch), git_timeout=timeout)
        return Builder(settings).build(source.read())
