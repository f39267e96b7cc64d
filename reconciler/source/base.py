"""What every source does."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from reconciler.model.errors import UserError
from reconciler.model.tree import Tree


class History(Protocol):
    """A commit, and the way back from it."""

    def versions(self) -> Iterator[Tree]:
        """The commit, then the last commit that had each earlier state of the root, by first parents."""

    def require_whole(self) -> None:
        """Raises UserError if `versions` ended only because the clone is shallow."""


class Source(ABC):
    """Its methods block, and only `close` may be called while another runs."""

    name: str
    """For people: it holds no credentials."""

    @abstractmethod
    def read(self) -> Tree:
        """The tip: the same object as last time if nothing has changed. Raises Unreachable."""

    def watched(self) -> frozenset[str]:
        """Folders in which a file event is a reason to read again, as of the last read."""
        return frozenset()

    def earlier(self) -> Iterator[Tree]:
        """The first-parent commits before the tip that was last read, newest first."""
        return iter(())

    @abstractmethod
    def merge_base(self, ref: str) -> History:
        """Where what was last read parted from `ref`. Raises UserError, with the command that would fetch it."""

    @abstractmethod
    def folder_in_repository(self) -> str:
        """The root's path from the top of its repository, which is how a forge names files."""

    def close(self) -> None:  # noqa: B027
        """End whatever a read is waiting for."""


@contextmanager
def needing_git() -> Iterator[None]:
    """Around an import of GitPython, which runs git as it is imported. A plain folder needs neither."""
    try:
        yield
    except ImportError as error:
        raise UserError("this needs git; install it and put it on PATH") from error
