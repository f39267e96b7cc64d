"""Who is asking."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Caller:
    sub: str | None = None
    scopes: frozenset[str] = frozenset()
    every_scope: bool = False
    public_only: bool = False
    """An anonymous caller who may have come from outside this machine."""

    def has(self, scopes: frozenset[str]) -> bool:
        return self.every_scope or scopes <= self.scopes


ANONYMOUS = Caller()
OUTSIDER = Caller(public_only=True)
LOCAL_USER = Caller(sub="local", every_scope=True)
