"""Writing what `import` generates into a root, and nothing over what it did not."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from reconciler.manifest.files import Files
from reconciler.manifest.generate import GENERATED, Generated
from reconciler.manifest.memo import Memo
from reconciler.manifest.parse import parse
from reconciler.model import limits
from reconciler.model.diagnostics import FileProblem
from reconciler.model.errors import UserError
from reconciler.source.folder import FolderTree


@dataclass
class Target:
    """A root, as far as importing the server of one name into it is concerned."""

    folder: Path
    name: str
    has_server: bool = False
    functions: set[str] = field(default_factory=set)
    """The names of those that are not its pins."""
    _widgets: set[str] = field(default_factory=set)
    """The files that the last import wrote."""

    @property
    def _pins(self) -> str:
        return f"{self.name}.pins.yaml"

    def __post_init__(self) -> None:
        if self.folder.exists() and not self.folder.is_dir():
            raise UserError(f"--into {self.folder} is a file; give a folder")
        tree = FolderTree(self.folder, {})
        for path, manifest in Files(tree, Memo()).load(tree.listing.manifests, limits.MANIFEST_BYTES, parse):
            if isinstance(manifest, FileProblem):
                continue
            self.has_server |= any(server.spec.name == self.name for server in manifest.servers)
            if path != self._pins:
                self.functions.update(manifest.by_name)
            else:
                uis = (function.block.fields.get("ui") for function in manifest.functions if function.block)
                self._widgets = {ui.entry for ui in uis if ui and ui.entry}

    def write(self, generated: Generated) -> tuple[list[Path], list[Path]]:
        """The files that it wrote and those that it removed. What is already as it should be is in neither."""
        files = {} if self.has_server else {f"{self.name}.yaml": generated.server}
        files |= {self._pins: generated.pins, **generated.widgets}
        if theirs := [path for path in files if os.path.lexists(self.folder / path) and not self._is_ours(path)]:
            raise UserError(
                f"import did not write {self.folder / theirs[0]}, so nothing was written; move it, or change --name"
            )
        written = []
        for name, text in files.items():
            path, data = self.folder / name, text.encode(errors="replace")
            if not path.exists() or path.read_bytes() != data:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
                written.append(path)
        stale = [self.folder / name for name in sorted(self._widgets - files.keys()) if self._is_ours(name)]
        for path in stale:
            path.unlink()
        return written, stale

    def _is_ours(self, name: str) -> bool:
        path = self.folder / name
        if path.is_symlink() or not path.is_file():
            return False
        if name == self._pins:
            return GENERATED.strip().encode() in path.read_bytes()[: 2 * len(GENERATED)]
        return name in self._widgets and os.path.dirname(name) == f"widgets/{self.name}"
