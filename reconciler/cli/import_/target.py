"""Writing what `import` generates into a root, and nothing over what it did not."""

import os
from dataclasses import replace
from pathlib import Path

from reconciler.manifest.declared import Manifest
from reconciler.manifest.files import Files
from reconciler.manifest.generate import GENERATED, Generated, Home, mark, recorded
from reconciler.manifest.memo import Memo
from reconciler.manifest.parse import parse
from reconciler.model import limits
from reconciler.model.backend import Forward
from reconciler.model.errors import UserError
from reconciler.model.upstream import Upstream
from reconciler.source.folder import FolderTree


class Target:
    """A root, as far as importing the server of one name into it is concerned."""

    def __init__(self, folder: Path, name: str) -> None:
        if folder.exists() and not folder.is_dir():
            raise UserError(f"--into {folder} is a file; give a folder")
        self._folder, self._name, self._pins = folder, name, f"{name}.pins.yaml"
        tree = FolderTree(folder, {})
        loaded = Files(tree, Memo()).load(tree.listing.manifests, limits.MANIFEST_BYTES, parse)
        manifests = [each for path, each in loaded if isinstance(each, Manifest) and path != self._pins]
        server = next((each for manifest in manifests for each in manifest.servers if each.spec.name == name), None)
        self.has_server = server is not None
        self.widgets = recorded(self._text(self._pins))
        """The mark of each that the last import wrote."""

        declared = {key: each.unbound for key, each in server.upstreams.items()} if server else {name: Upstream(name)}
        if name not in declared and len(declared) != 1:
            raise UserError(f"the Server {name} is already there; give it one upstream, or one with the id {name}")
        upstream = declared.get(name) or next(iter(declared.values()))
        forwards = [layer.fields.get("backend") for layer in (server.tools if server else ())]
        forwards += (pin for each in manifests for function, pin in each.pins if name in (function.meant_for or [name]))
        bound = frozenset(each.tool for each in forwards if isinstance(each, Forward) and each.upstream == upstream.id)
        self.home = Home(name, replace(upstream, bound=bound), {key for each in manifests for key in each.by_name})

    def write(self, generated: Generated) -> tuple[list[Path], list[Path]]:
        """The files that it wrote and those that it removed. What is already as it should be is in neither."""
        files = {} if self.has_server else {f"{self._name}.yaml": generated.server}
        files |= {self._pins: generated.pins, **generated.widgets}
        new = {name: text for name, text in files.items() if mark(self._text(name)) != mark(text)}
        for name in new:
            if os.path.lexists(self._folder / name) and not self._is_ours(name):
                raise UserError(f"{self._folder / name} is not as import left it, so nothing was written; move it away")
        stale = [self._folder / name for name in sorted(self.widgets.keys() - files.keys()) if self._is_ours(name)]
        for name, text in new.items():
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self._folder / name).write_bytes(text.encode(errors="replace"))
        for path in stale:
            path.unlink()
        return [self._folder / name for name in new], stale

    def _is_ours(self, name: str) -> bool:
        if (self._folder / name).is_symlink():
            return False
        if name == self._pins:
            return self._text(name).startswith(GENERATED.strip())
        return self.widgets.get(name) == mark(self._text(name))

    def _text(self, name: str) -> str:
        path = self._folder / name
        return path.read_bytes().decode("utf-8-sig", errors="replace") if path.is_file() else ""
