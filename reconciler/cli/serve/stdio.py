"""Which server `serve --stdio` is for, when `--server` does not say."""

from collections.abc import Collection

from reconciler.cli.output import show_diagnostics
from reconciler.manifest.build import Builder, Settings
from reconciler.model import limits
from reconciler.model.errors import Unreachable, UserError
from reconciler.model.snapshot import Snapshot
from reconciler.model.tree import Tree
from reconciler.source import Source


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
