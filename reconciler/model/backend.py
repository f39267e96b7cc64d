"""What a tool does when called, as data. `reconciler.backends` runs it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from reconciler.model.template import Text
from reconciler.model.values import Json, canonical, digest

FILLABLE = frozenset({"title", "description", "inputSchema", "outputSchema", "annotations", "icons", "_meta"})


@dataclass(frozen=True, slots=True)
class Returns:
    value: Any


@dataclass(frozen=True, slots=True)
class Http:
    url: Text
    method: str
    arrays: str
    query: Json | None
    headers: Json | None
    body: Any
    form: Json | None
    oauth2: Json | None
    """`token_url`, `client_id`, `client_secret` and `scopes`."""
    select: str | None

    @property
    def request(self) -> list[Any]:
        """The parts of the request in which an argument may stand."""
        return [self.url, self.query, self.headers, self.body, self.form]


class Code:
    """The files of a handler's folder, by their paths from the root. Equal content is the same object."""

    def __init__(self, folder: str, files: Mapping[str, bytes]) -> None:
        self.folder = folder
        self.files = files
        self.digest = digest(canonical({path: digest(data) for path, data in files.items()}))

    def differing(self, other: "Code") -> list[str]:
        paths = () if self is other else self.files.keys() | other.files.keys()
        return sorted(path for path in paths if self.files.get(path) != other.files.get(path))


@dataclass(frozen=True, slots=True)
class Python:
    file: str
    function: str
    env: Json
    code: Code | None = None
    """None until the folder is loaded."""


@dataclass(frozen=True, slots=True)
class Forward:
    """A tool or a prompt of an upstream's."""

    upstream: str
    tool: str
    omitted: frozenset[str] = FILLABLE
    """The fields of the listing that are the upstream's to give, and so its to check."""
    pin: Json | None = None
    """What a Function says that the upstream's listing is."""


Backend = Returns | Http | Python | Forward
