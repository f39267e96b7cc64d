"""A repository on this machine, read in place and never written to."""

import os
import posixpath
import re
import shlex
from pathlib import Path

from reconciler.model.errors import Unreachable, UserError
from reconciler.source.ancestry import Ancestry, is_shallow
from reconciler.source.command import GitRunner
from reconciler.source.repository import Repository


class LocalRepository(Repository):
    def __init__(self, folder: Path, ref: str, path: str, timeout: float, flag: str) -> None:
        """`flag` is the option that calls for a repository."""
        questions = ("--path-format=absolute", "--git-dir", "--git-common-dir", "--show-prefix")
        try:
            answers = GitRunner(timeout).text("-C", str(folder), "rev-parse", *questions)
        except Unreachable as error:
            raise UserError(f"{flag} needs {folder} to be in a git repository ({error})") from None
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

    def merge_base(self, ref: str) -> Ancestry:
        if (tip := self._find(self._ref)) is None:
            raise UserError("the repository has no commit to compare with; commit first")
        base = self._find(ref)
        remedy = self._remedy(ref, known=base is not None)
        if base is None:
            raise UserError(f"--base {ref} names no commit here; {remedy}")
        return Ancestry(self._git, tip, base, self._root, remedy)

    def _remedy(self, ref: str, *, known: bool) -> str:
        """What would bring `ref` and its history into this clone."""
        remotes = self._git.text("remote").split()
        name = ref.removeprefix("refs/remotes/")
        remote = next((r for r in (name.partition("/")[0], "origin", *remotes) if r in remotes), None)
        if remote is None:
            return "correct --base"
        if not known and self._find(f"refs/remotes/{remote}/{ref}"):
            return f"give --base {remote}/{ref}"
        command = ["git", "fetch", *(["--unshallow"] if is_shallow(self._git) else []), remote]
        stem = re.split(r"[~^]|@\{", name)[0]
        if stem.startswith(f"{remote}/"):
            command.append(f"+{stem.removeprefix(f'{remote}/')}:refs/remotes/{stem}")
        elif not known and stem != "HEAD":
            command.append(stem if re.fullmatch("[0-9a-f]{40,64}", stem) else f"{stem}:{stem}")
        return f"run: {shlex.join(command)}"

    def _tip(self) -> str:
        return self._commit_of(self._ref)
