"""What a tool does when called, as data. `reconciler.backends` runs it."""

from dataclasses import dataclass
from typing import Any

from reconciler.model.template import Text
from reconciler.model.values import Json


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


Backend = Returns | Http
