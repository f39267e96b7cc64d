"""What is recorded of each call, and its line in the log. None of it is an argument, a result or a token."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import structlog

from reconciler.model.caller import Caller
from reconciler.model.snapshot import Tool
from reconciler.model.values import Json, clipped, reach
from reconciler.widgets.identity import EXTENSION

log = structlog.get_logger()

Ending = Literal["ok", "error", "input_required", "cancelled", "denied", "rate_limited", "unknown_tool"]

_LONGEST_NAME = 128


@dataclass(frozen=True)
class Software:
    """What a client says of itself, which nothing vouches for."""

    name: str | None = None
    shows_apps: bool = False

    @classmethod
    def of(cls, info: object, capabilities: object) -> "Software":
        name = reach(info, ("name",))
        shows_apps = isinstance(reach(capabilities, ("extensions", EXTENSION)), dict)
        return cls(clipped(name, _LONGEST_NAME) if isinstance(name, str) else None, shows_apps)


class Called(NamedTuple):
    server: str
    revision: str
    name: str
    tool: Tool | None
    caller: Caller
    software: Software

    @property
    def has_widget(self) -> bool:
        return bool(self.tool and self.tool.widget_uri)

    def write(self, ending: Ending, seconds: float) -> None:
        log.info(
            "call",
            caller=self.caller.name,
            client=self.software.name,
            server=self.server,
            tool=clipped(self.name, _LONGEST_NAME),
            revision=self.revision[:12],
            outcome=ending,
            ms=round(seconds * 1000, 1),
            widget=self.has_widget,
            apps=self.software.shows_apps,
        )


def ending_of(result: Json) -> Ending:
    return "input_required" if result["resultType"] != "complete" else "error" if result.get("isError") else "ok"
