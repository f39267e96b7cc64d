"""Building a source once, without serving it."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from reconciler.cli.output import show_diagnostics
from reconciler.manifest.build import Build, Builder, Settings
from reconciler.model import limits
from reconciler.model.errors import Unreachable, UserError
from reconciler.model.options import assignments, duration, environment
from reconciler.model.snapshot import Snapshot
from reconciler.model.tree import Tree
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


def the_only_server(source: Source, settings: Settings, recalled: Collection[str]) -> str:
    """Its name in the revision that `serve` will start on. `recalled` are those that it last served."""
    build = Builder(settings).build

    def valid(tree: Tree) -> Snapshot | None:
        return None if source.objection(tree) else build(tree).snapshot

    def read() -> Tree:
        return source.read_within(limits.RESTART_SECONDS) if recalled else source.read()

    try:
        try:
            tip = read()
        except Unreachable:
            if not source.repair():
                raise
            tip = read()
        snapshot = valid(tip) or next(filter(None, map(valid, source.earlier())), None)
    except Unreachable:
        if not recalled:
            raise
        snapshot = None
    if not (names := list(snapshot.servers if snapshot else recalled)):
        show_diagnostics([objection] if (objection := source.objection(tip)) else build(tip).diagnostics, err=True)
        raise UserError("there is nothing valid to serve")
    name, *others = names
    if others:
        raise UserError(f"--stdio serves one server; choose with --server: {', '.join([name, *others])}")
    return name
