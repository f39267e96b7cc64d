"""A repository behind a URL, fetched into a bare cache that can be deleted at any time."""

import contextlib
import re
from pathlib import Path

from filelock import FileLock

from reconciler.model import limits
from reconciler.model.errors import Unreachable
from reconciler.model.values import digest
from reconciler.source.ancestry import Ancestry, is_shallow
from reconciler.source.command import without_credentials
from reconciler.source.repository import Repository, ambiguous

_TIP = "refs/reconciler/tip"
_BASE = "refs/reconciler/base"
# Housekeeping stays in the foreground, where the deadline and the lock cover it.
_FETCH = ("-c", "gc.autoDetach=false", "fetch", "--quiet", "--no-tags", "--no-write-fetch-head")
_COMMIT_ID = re.compile(r"[0-9a-f]{4,64}")
_FULL_ID_LENGTHS = {40: "sha1", 64: "sha256"}


class RemoteRepository(Repository):
    def __init__(self, url: str, ref: str, path: str, timeout: float, caches: Path) -> None:
        super().__init__(path, timeout)
        self.name = f"{without_credentials(url)} at {ref}"
        self._url = url
        self._ref = ref
        self._timeout = timeout
        self._cache = self._git.git_dir = caches.absolute() / digest(self.name)[:16]
        self._fetched: tuple[str | None, str] | None = None
        """What the remote advertised at the last fetch, and the commit that it came to."""

    def merge_base(self, ref: str) -> Ancestry:
        """Only a dry run asks, and its cache is its own, so this takes no lock."""
        tip = self._tree.commit if self._tree and self._tree.commit else self._tip()
        name, advertised = self._ask(ref, "--base")
        base = self._fetch(name, advertised, _BASE)
        if is_shallow(self._git):  # No depth is sure to reach where the two parted.
            self._git.run(*_FETCH, "--unshallow", "--end-of-options", self._url, name if advertised else base)
        return Ancestry(self._git, [tip], base, self._root, "give a source that has the whole history")

    def _tip(self) -> str:
        name, advertised = self._ask(self._ref, "--ref")
        if self._fetched and self._fetched[0] == advertised and self._cache.is_dir():
            return self._fetched[1]
        try:
            self._cache.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with FileLock(f"{self._cache}.lock", timeout=self._timeout):
                self._fetched = advertised, self._fetch(name, advertised, _TIP)
        except OSError as error:
            raise Unreachable(f"cannot use the git cache ({error}); give a writable --state-dir") from None
        return self._fetched[1]

    def _ask(self, ref: str, flag: str) -> tuple[str, str | None]:
        """The ref's full name and its object id, in one request. A commit id is advertised as nothing."""
        if _COMMIT_ID.fullmatch(ref) and len(ref) in _FULL_ID_LENGTHS:
            return ref, None
        names = [ref] if ref == "HEAD" or ref.startswith("refs/") else [f"refs/heads/{ref}", f"refs/tags/{ref}"]
        lines = self._git.text("ls-remote", "--end-of-options", self._url, *names).splitlines()
        found = [(name, object_id) for object_id, name in (line.split("\t") for line in lines) if name in names]
        if len(found) > 1:
            raise ambiguous(ref)
        if found:
            return found[0]
        if _COMMIT_ID.fullmatch(ref):
            return ref, None
        raise Unreachable(f"{without_credentials(self._url)} has no branch or tag {ref!r}; push it, or correct {flag}")

    def _fetch(self, name: str, advertised: str | None, into: str) -> str:
        object_format = _FULL_ID_LENGTHS.get(len(advertised or name))
        for stale in (*self._cache.glob("*.lock"), *self._cache.glob("refs/**/*.lock")):
            stale.unlink()  # Left by a git that was killed: we hold the lock, so none is running.
        if not (self._cache / "HEAD").exists():
            self._git.run("init", "--bare", "--quiet", "--template=", f"--object-format={object_format or 'sha1'}")
        if advertised is None:
            with contextlib.suppress(Unreachable):
                return self._commit_of(name)
        if advertised is None and object_format is None:  # No remote can be asked for an abbreviated id.
            everything = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
            self._git.run(*_FETCH, "--end-of-options", self._url, *everything)
            return self._commit_of(name)
        self._git.run(*_FETCH, f"--depth={limits.FALLBACK_COMMITS}", "--end-of-options", self._url, f"+{name}:{into}")
        return self._commit_of(into)
