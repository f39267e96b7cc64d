"""What is wrong with a revision, and where."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from reconciler.model.values import Json, printable

Severity = Literal["error", "warning"]


@dataclass(frozen=True, order=True)
class Diagnostic:
    file: str
    line: int
    column: int
    code: str
    message: str
    severity: Severity = "error"

    @classmethod
    def general(cls, code: str, message: str, severity: Severity = "error") -> "Diagnostic":
        """One that is about no file."""
        return cls(".", 1, 1, code, message, severity)

    def __str__(self) -> str:
        return printable(f"{self.file}:{self.line}:{self.column}: {self.severity}[{self.code}]: {self.message}")

    def to_json(self) -> Json:
        fields = ("severity", "code", "file", "line", "column", "message")
        return {field: getattr(self, field) for field in fields}


class Site(NamedTuple):
    """A place in a manifest, by structure. Only a site with a problem is ever turned into a line."""

    file: str
    document: int
    path: tuple[str | int, ...] = ()

    def at(self, *steps: str | int) -> "Site":
        return Site(self.file, self.document, self.path + steps)


@dataclass(frozen=True)
class Problem:
    """A diagnostic whose line is not yet known."""

    site: Site
    code: str
    message: str
    severity: Severity = "error"
    other: Site | None = None
    """A second place, whose file and line replace `<other>` in the message."""
    absent_from: Site | None = None
    """Where something was looked for in vain. An error in there explains this problem, which is then not shown."""


class FileProblem(Exception):
    """A file cannot be used. Whoever asked for it knows where it was named, and reports it there."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
