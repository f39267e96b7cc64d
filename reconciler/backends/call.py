"""One call, as its templates see it."""

from dataclasses import dataclass, field
from typing import Any

from reconciler.backends.secrets import Secrets
from reconciler.model.caller import Caller
from reconciler.model.errors import ToolError
from reconciler.model.snapshot import Server, Tool
from reconciler.model.template import ABSENT, Ref, reach
from reconciler.model.values import Json


@dataclass
class Call:
    server: Server
    tool: Tool
    caller: Caller
    arguments: Json
    secrets: Secrets
    result: Any = ABSENT
    sent_secrets: set[str] = field(default_factory=set)

    def lookup(self, ref: Ref) -> Any:
        if ref.source == "secret":
            if (secret := self.secrets.get(self.server.name, ref.name)) is None:
                raise ToolError(f"The server no longer has the secret {ref.name}.")
            self.sent_secrets.add(secret)
            return secret
        if ref.source == "caller":
            # Dropping the key instead could turn "this user's rows" into "all rows".
            if (value := reach(self._caller(), ref.path)) is ABSENT or value is None:
                raise ToolError(f"This tool needs {ref}, which this caller does not have.")
            return value
        return reach(self.arguments if ref.source == "args" else self.result, ref.path)

    def _caller(self) -> Json:
        scopes = self.server.scopes | self.tool.scopes if self.caller.every_scope else self.caller.scopes
        return {"sub": self.caller.sub, "scopes": sorted(scopes)}
