"""A repository behind a URL, fetched into a bare cache that can be deleted at any time."""

import contextlib
import re
from pathlib import Path

from filelock import FileLock

from reconciler.model import limits
from reconciler.model.errors import Unreachable
from reconciler.model.values import digest
from reconciler.source.command import without_credentials
from reconciler.source.repository import Repository, ambiguous

_TIP = "refs/reconciler/tip"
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

    def _tip(self) -> str:
        name, advertised = self._ask()
        if self._fetched and self._fetched[0] == advertised and self._cache.is_dir():
            return self._fetched[1]
        try:
            self._cache.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with FileLock(f"{self._cache}.lock", timeout=self._timeout):
                self._fetched = advertised, self._fetch(name, advertised)
        except OSError as error:
            raise Unreachable(f"cannot use the git cache ({error}); give a writable --state-dir") from None
        return self._fetched[1]

    def _ask(self) -> tuple[str, str | None]:
        """The ref's full name and its object id, in one request. A commit id is advertised as nothing."""
        ref = self._ref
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
        raise Unreachable(f"{self.name}: the remote has no such branch or tag; push it, or correct --ref")

    def _fetch(self, name: str, advertised: str | None) -> str:
        object_format = _FULL_ID_LENGTHS.get(len(advertised or name))
        for stale in (*self._cache.glob("*.lock"), *self._cache.glob("refs/**/*.lock")):
            stale.unlink()  # Left by a git that was killed: we hold the lock, so none is running.
        if not (self._cache / "HEAD").exists():
            self._git.run("init", "--bare", "--quiet", "--template=", f"--object-format={object_format or 'sha1'}")
        if advertised is None:
            with contextlib.suppress(Unreachable):
                return self._commit_of(name)
        # Housekeeping stays in the foreground, where the deadline and the lock cover it.
        fetch = ("-c", "gc.autoDetach=false", "fetch", "--quiet", "--no-tags", "--no-write-fetch-head")
        if advertised is None and object_format is None:  # No remote can be asked for an abbreviated id.
            everything = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
            self._git.run(*fetch, "--end-of-options", self._url, *everything)
            return self._commit_of(name)
        self._git.run(*fetch, f"--depth={limits.FALLBACK_COMMITS}", "--end-of-options", self._url, f"+{name}:{_TIP}")
        return self._commit_of(_TIP)
