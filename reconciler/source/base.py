"""What every source does."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from reconciler.model.tree import Tree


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

    def close(self) -> None:  # noqa: B027
        """End whatever a read is waiting for."""
