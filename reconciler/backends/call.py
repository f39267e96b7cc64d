"""What templates are filled from: a server's secrets, a caller, and one call's arguments and result."""

from dataclasses import dataclass, field
from typing import Any

from reconciler.backends.client import Client
from reconciler.backends.secrets import Secrets
from reconciler.model.caller import Caller
from reconciler.model.errors import ToolError
from reconciler.model.snapshot import Item, Server, Tool
from reconciler.model.template import Ref, fill_text
from reconciler.model.values import ABSENT, Json, reach


@dataclass
class Values:
    server_name: str
    secrets: Secrets
    who: Json = field(default_factory=dict)
    """`caller`. Empty when nobody is asking."""
    sent_secrets: set[str] = field(default_factory=set)

    def lookup(self, ref: Ref) -> Any:
        if ref.source == "secret":
            if (secret := self.secrets.get(self.server_name, ref.name)) is None:
                raise ToolError(f"The server no longer has the secret {ref.name}.")
            self.sent_secrets.add(secret)
            return secret
        # Dropping the key instead could turn "this user's rows" into "all rows".
        if (value := reach(self.who, ref.path)) is ABSENT or value is None:
            raise ToolError(f"This tool needs {ref}, which this caller does not have.")
        return value

    def environment(self, env: Json) -> dict[str, str]:
        return {name: fill_text(value, self.lookup) for name, value in env.items()}


class Call(Values):
    def __init__(self, server: Server, tool: Tool, client: Client, arguments: Json, secrets: Secrets) -> None:
        super().__init__(server.name, secrets, who(client.caller, server, tool))
        self.server = server
        self.tool = tool
        self.client = client
        self.arguments = arguments
        self.result: Any = ABSENT

    def lookup(self, ref: Ref) -> Any:
        if ref.source in ("args", "result"):
            return reach(self.arguments if ref.source == "args" else self.result, ref.path)
        return super().lookup(ref)


def who(caller: Caller, server: Server, item: Item) -> Json:
    scopes = server.scopes | item.scopes if caller.every_scope else caller.scopes
    return {"sub": caller.sub, "scopes": sorted(scopes), "claims": caller.claims}
