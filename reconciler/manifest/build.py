"""The way in: a tree to a snapshot and its diagnostics."""

from dataclasses import dataclass, field

from reconciler.manifest.compile import Compiler, Desired
from reconciler.manifest.files import Files, RevisionTooLarge
from reconciler.manifest.memo import Memo
from reconciler.manifest.parse import parse
from reconciler.manifest.places import Places
from reconciler.manifest.report import Report
from reconciler.manifest.resolve import Settings, resolve
from reconciler.model.diagnostics import Diagnostic
from reconciler.model.snapshot import Snapshot
from reconciler.model.tree import Tree

__all__ = ["Build", "Builder", "Settings"]


@dataclass(frozen=True)
class Build:
    revision: str
    snapshot: Snapshot | None
    """None if any diagnostic is an error."""
    diagnostics: tuple[Diagnostic, ...]
    parsed: int
    """How many manifests had to be parsed."""
    places: Places = field(compare=False)


class Builder:
    """Each build reuses what the last one worked out, and gives what a new Builder would."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._memo = Memo()

    def build(self, tree: Tree) -> Build:
        files = Files(tree, self._memo)
        report = Report(files, self._memo)
        snapshot, desired = None, Desired()
        try:
            desired = Compiler(files, self._memo, report).compile(allow_empty=self._settings.allow_empty)
            servers = resolve(desired, self._settings, self._memo, report)
            diagnostics = report.diagnostics()
            if all(diagnostic.severity == "warning" for diagnostic in diagnostics):
                snapshot = Snapshot(files.revision, servers)
        except RevisionTooLarge as error:
            diagnostics = (error.diagnostic,)
        finally:
            self._memo.end_build(valid=snapshot is not None)
        return Build(files.revision, snapshot, diagnostics, files.converted[parse], Places(desired, report))
