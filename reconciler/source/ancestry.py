"""The commit at which two lines of work parted, and what came before it."""

from collections.abc import Iterator

from reconciler.model import limits
from reconciler.model.errors import UserError
from reconciler.source.command import GitRunner
from reconciler.source.repository import CommitTree


class Ancestry:
    def __init__(self, git: GitRunner, tip: str, base: str, root: str, remedy: str) -> None:
        """`remedy` says how to get history that the clone lacks."""
        self._root = root
        self._git = git
        self._remedy = remedy
        self._commit = git.run("merge-base", tip, base, may_say_no=True).stdout.decode().strip()
        if not self._commit and is_shallow(git):
            raise UserError(f"this shallow clone lacks the merge base; {remedy}")
        if not self._commit:
            raise UserError("the source and the base share no history, so there is no merge base; correct --base")

    def versions(self) -> Iterator[CommitTree]:
        yield CommitTree(self._git, self._commit, self._root)
        most = f"--max-count={limits.FALLBACK_COMMITS}"
        walk = (
            "--literal-pathspecs",
            "rev-list",
            "--first-parent",
            "--format=%P",
            most,
            self._commit,
            "--",
            self._root,
        )
        for line in self._git.text(*walk).splitlines():  # Each commit that touched the root, and then its parents.
            if line and not line.startswith("commit "):
                yield CommitTree(self._git, line.split()[0], self._root)

    def require_whole(self) -> None:
        if is_shallow(self._git):
            raise UserError(
                f"the merge base is invalid, and this shallow clone has no valid commit before it; {self._remedy}"
            )


def is_shallow(git: GitRunner) -> bool:
    return git.text("rev-parse", "--is-shallow-repository") == "true"
