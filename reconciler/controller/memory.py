"""What a restart comes back to: which revision was live, any hold on it, the history, and the widgets' versions.

Processes that share a folder each write a whole record under a lock, so it is always one of theirs: the last to change.
"""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from typing import Annotated

import structlog
from filelock import FileLock
from pydantic import StringConstraints, TypeAdapter

from reconciler.controller.state import LOCK_SECONDS, StateFolder, warn_of_damage, write_atomically
from reconciler.controller.versions import Versions
from reconciler.model.diagnostics import Diagnostic
from reconciler.model.files import remove
from reconciler.model.snapshot import Widget
from reconciler.model.status import Event, Hold, Stamp, Status
from reconciler.model.values import digest, printable

log = structlog.get_logger()

Widgets = Mapping[str, Sequence[Widget]]
"""By server, oldest first."""

_Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]+$")]


@dataclass(frozen=True)
class Record:
    trail: tuple[_Digest, ...] = ()
    hold: Hold = field(default_factory=Hold)
    attempted: Stamp | None = None
    history: tuple[Event, ...] = ()
    widgets: Mapping[str, Sequence[_Digest]] = field(default_factory=dict)
    """By server, the names of their files."""

    def __post_init__(self) -> None:
        for each in filter(None, (self.attempted, *self.history)):
            if datetime.fromisoformat(each.at).tzinfo is None:
                raise ValueError("a time has no zone")

    def status(self) -> Status:
        return Status(trail=self.trail, hold=self.hold, attempted=self.attempted, history=self.history)


class Memory:
    def __init__(self, folder: StateFolder, key: str) -> None:
        """`key` names what is being served, since one folder may be used for several."""
        self.key = key
        self.recalled = Record()
        self.widgets: dict[str, Sequence[Widget]] = {}
        self.warnings: list[Diagnostic] = []
        self._folder = folder
        self._home = folder.path / "served" / key
        self._lock = FileLock(f"{self._home}.lock", LOCK_SECONDS)
        self._saved: Record | None = None
        self._warn(folder.stands_in_for)

    def recall(self) -> None:
        """Whatever is damaged is dropped, and no more."""
        if self._home.exists():
            try:
                with self._lock:
                    self._read()
            except OSError as error:
                log.warning("cannot read the state folder", reason=str(error))

    async def save(self, status: Status, widgets: Callable[[], Widgets]) -> None:
        """A failure is a warning until a later save works. Widgets change only along with the history."""
        record = Record(status.trail, status.hold, status.attempted, status.history)
        if self._folder.stands_in_for or (record == self._saved and self._home.exists()):
            return
        try:
            await asyncio.to_thread(self._write, record, widgets())
        except OSError as error:
            self._warn(f"cannot write to the state folder {self._folder.path} ({error.strerror or error})")
        else:
            self._saved, self.warnings = record, []

    def _read(self) -> None:
        path = self._home / "record.json"
        try:
            self.recalled = TypeAdapter(Record).validate_json(path.read_bytes())
        except FileNotFoundError:  # Its first writer was killed.
            return
        except (OSError, ValueError) as error:
            warn_of_damage(path, error)
            remove(self._home)
        versions = Versions(self._home)
        for server, names in self.recalled.widgets.items():
            self.widgets[server] = list(filter(None, map(versions.read, names)))

    def _write(self, record: Record, widgets: Widgets) -> None:
        self._folder.claim()
        named = {server: {digest(w.listing["uri"])[:32]: w for w in each} for server, each in widgets.items()}
        wanted = {name: widget for each in named.values() for name, widget in each.items()}
        self._home.parent.mkdir(exist_ok=True, mode=0o700)
        with self._lock:
            versions = Versions(self._home)
            versions.add(wanted)
            record = replace(record, widgets={server: list(each) for server, each in named.items()})
            write_atomically(self._home / "record.json", json.dumps(asdict(record), indent=1).encode())
            versions.keep_only(wanted)

    def _warn(self, problem: str | None) -> None:
        if problem:
            message = printable(f"{problem}; a restart will not come back to this state")
            if not self.warnings:
                log.warning("the state is not being saved", reason=problem)
            self.warnings = [Diagnostic.general("state-not-saved", message, "warning")]
