"""The files of one revision."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from reconciler.model.diagnostics import Diagnostic


class File(NamedTuple):
    path: str
    """From the root, with links followed."""
    size: int
    id: str
    """Equal for equal content."""


class Listing(NamedTuple):
    manifests: Sequence[str]
    diagnostics: Sequence[Diagnostic]


class Tree(Protocol):
    @property
    def commit(self) -> str | None:
        """None for a folder on disk."""

    @property
    def subject(self) -> str | None:
        """The first line of the commit's message."""

    @property
    def listing(self) -> Listing: ...

    def find(self, path: str, limit: int) -> File:
        """Raises FileProblem unless `path` leads to a file in the root of at most `limit` bytes."""

    def files_in(self, folder: str) -> Sequence[str]:
        """At any depth, less what is hidden or ignored. Empty if there is no such folder."""

    def uncommittable(self, paths: Sequence[str]) -> Sequence[str]:
        """Those of these files that git ignores, and that no commit will therefore have."""

    def read(self, files: Sequence[File]) -> Iterator[bytes]: ...
