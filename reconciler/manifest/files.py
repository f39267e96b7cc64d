"""The files that one build loads: found, counted against the limits, and read only if they are new."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from reconciler.manifest import paths
from reconciler.manifest.memo import Memo
from reconciler.model import limits
from reconciler.model.diagnostics import Diagnostic, FileProblem
from reconciler.model.tree import File, Tree
from reconciler.model.values import canonical, digest

T = TypeVar("T")

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


class RevisionTooLarge(Exception):
    def __init__(self, path: str) -> None:
        limit = limits.mebibytes(limits.REVISION_BYTES)
        message = f"with this file the revision loads more than the limit of {limit}; serve less from one root"
        self.diagnostic = Diagnostic(path, 1, 1, "revision-too-large", message)


class Files:
    def __init__(self, tree: Tree, memo: Memo) -> None:
        self.tree = tree
        self.found: dict[str, File] = {}
        self.converted: Counter[object] = Counter()
        self._memo = memo
        self._size = 0

    def load(
        self, wanted: Iterable[str], limit: int, convert: Callable[[str, bytes], T], *, served: bool = True
    ) -> Iterator[tuple[str, T | FileProblem]]:
        """In no set order. Nothing is read until the sizes of all are known to fit."""
        new: dict[str, File] = {}
        for path in dict.fromkeys(wanted):
            try:
                file = self._find(path, limit, served)
            except FileProblem as problem:
                yield path, problem
                continue
            if (known := self._memo.recall((convert, path, file.id))) is not None:
                yield path, known
            else:
                new[path] = file
        for (path, file), data in zip(new.items(), self.tree.read(list(new.values())), strict=True):
            self.converted[convert] += 1
            yield path, self._memo.get((convert, path, file.id), _convert, convert, path, data)

    def spend(self, path: str, size: int) -> None:
        self._size += size
        if self._size > limits.REVISION_BYTES:
            raise RevisionTooLarge(path)

    @property
    def revision(self) -> str:
        """The commit, or for a folder a digest of all that was loaded from it."""
        return self.tree.commit or digest(canonical({path: file.id for path, file in self.found.items()}))[:40]

    def _find(self, path: str, limit: int, served: bool) -> File:
        file = self.tree.find(path, limit)
        # A link must not serve `.env`. A ConfigMap volume keeps every file behind `..data`.
        if served and any(step.startswith(".") and not step.startswith("..") for step in file.path.split("/")):
            raise paths.hidden(path)
        if path not in self.found:
            self.found[path] = file
            self.spend(path, file.size)
        return file


def _convert(convert: Callable[[str, bytes], T], path: str, data: bytes) -> T | FileProblem:
    if data.startswith(_LFS_POINTER):
        return FileProblem("lfs-pointer", f"{path!r} is a Git LFS pointer; commit the file itself, outside LFS")
    try:
        return convert(path, data)
    except FileProblem as problem:
        return problem.with_traceback(None)


def as_bytes(_: str, data: bytes) -> bytes:
    return data


def text(path: str, data: bytes) -> str:
    """The same text however an editor saved it: no BOM, and `\\n` at each line's end."""
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FileProblem("bad-encoding", f"{path!r} is not UTF-8, at line {line}; save it as UTF-8") from None
