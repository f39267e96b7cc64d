"""A repository on this machine, read in place and never written to."""

import os
import posixpath
from pathlib import Path

from reconciler.model.errors import Unreachable, UserError
from reconciler.source.command import GitRunner
from reconciler.source.repository import Repository


class LocalRepository(Repository):
    def __init__(self, folder: Path, ref: str, path: str, timeout: float) -> None:
        questions = ("--path-format=absolute", "--git-dir", "--git-common-dir", "--show-prefix")
        try:
            answers = GitRunner(timeout).text("-C", str(folder), "rev-parse", *questions)
        except Unreachable as error:
            raise UserError(f"--ref needs {folder} to be in a git repository ({error})") from None
        git_dir, self._common_dir, prefix, *_ = [*answers.split("\n"), ""]
        super().__init__(posixpath.normpath(posixpath.join(prefix, path)), timeout)
        self.name = f"{folder / path} at {ref}"
        self._git.git_dir = Path(git_dir)
        self._ref = ref

    def watched(self) -> frozenset[str]:
        """Wherever git keeps refs: HEAD, packed-refs, loose refs and reftables. A linked work tree has its own too."""
        homes = {str(self._git.git_dir), self._common_dir}
        stores = [f"{home}/{store}" for home in homes for store in ("refs", "reftable")]
        return frozenset(homes | {folder for store in stores for folder, _, _ in os.walk(store)})

    def _tip(self) -> str:
        return self._commit_of(self._ref)
