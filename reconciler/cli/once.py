"""Building a source once, without serving it."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reconciler.manifest.build import Build, Builder, Settings
from reconciler.model.options import assignments, duration, environment
from reconciler.source import Source, open_source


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
    once = builder(variables, allow_empty=allow_empty, server=server)
    with opened(location, ref, path, git_timeout) as source:
        return once.build(source.read())


def builder(variables: list[str] | None, *, allow_empty: bool, server: str | None = None) -> Builder:
    return Builder(Settings(assignments(variables), environment("RECONCILER_VAR_"), allow_empty, server))


@contextmanager
def opened(location: str, ref: str | None, path: str, git_timeout: str) -> Iterator[Source]:
    timeout = duration("--git-timeout", git_timeout)
    with tempfile.TemporaryDirectory(prefix="reconciler-") as scratch:
        yield open_source(location, ref=ref, path=path, state_dir=Path(scratch), git_timeout=timeout)
