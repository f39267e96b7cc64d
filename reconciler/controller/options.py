"""The options of `serve`, which are also the keywords of `Reconciler`, checked and put together as a service."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import platformdirs

from reconciler.backends.secrets import Secrets
from reconciler.controller.loop import Controller
from reconciler.controller.service import Service
from reconciler.manifest.build import Builder, Settings
from reconciler.model.errors import UserError
from reconciler.model.options import assignments, duration, environment
from reconciler.server.access import Access
from reconciler.source import Source, open_source

# Passing over one of these would leave an operator trusting a protection that is not there.
_RESERVED = {
    "TOKENS_FILE",
    "AUTH_ISSUER",
    "AUTH_AUDIENCE",
    "AUTH_UPSTREAM",
    "ADMIN_TOKEN_FILE",
    "ALLOWED_SIGNERS",
    "WEBHOOK_SECRET_FILE",
    "GIT_TOKEN_FILE",
    "SSH_KEY_FILE",
    "KNOWN_HOSTS_FILE",
}


@dataclass(frozen=True)
class Options:
    source: str
    ref: str | None
    path: str
    var: Sequence[str]
    secrets_dir: Path | None
    server: str | None
    host: str | None
    """None in another program, which may be listening anywhere."""
    public_url: str | None
    allowed_host: Sequence[str]
    allowed_origin: Sequence[str]
    no_auth: bool
    interval: str
    git_timeout: str
    state_dir: Path | None
    retain_widgets: int
    allow_empty: bool
    allow_exec: bool
    upstreams: Mapping[str, object] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if asked := sorted(environment("RECONCILER_").keys() & _RESERVED):
            raise UserError(
                f"this release does not support RECONCILER_{asked[0]}, and will not serve without it; unset it"
            )
        if self.secrets_dir and not self.secrets_dir.is_dir():
            raise UserError(f"--secrets-dir {self.secrets_dir} is not a folder")
        if self.retain_widgets < 0:
            raise UserError("--retain-widgets cannot be negative")

    def settings(self) -> Settings:
        """As for a dry run."""
        return Settings(assignments(self.var), environment("RECONCILER_VAR_"), self.allow_empty, self.server)

    def open_source(self) -> Source:
        state_dir = self.state_dir or platformdirs.user_cache_path("mcp-reconciler")
        timeout = duration("--git-timeout", self.git_timeout)
        return open_source(self.source, ref=self.ref, path=self.path, state_dir=state_dir, git_timeout=timeout)

    def service(self, source: Source) -> Service:
        access = Access(
            self.host,
            public_url=self.public_url,
            allowed_hosts=self.allowed_host,
            allowed_origins=self.allowed_origin,
            no_auth=self.no_auth,
        )
        secrets = Secrets(self.secrets_dir, environment("RECONCILER_SECRET_"))
        supplied = frozenset(self.upstreams)
        builder = Builder(
            replace(self.settings(), has_secret=secrets.has, allow_exec=self.allow_exec, supplied=supplied)
        )
        controller = Controller(source, builder, duration("--interval", self.interval))
        return Service(controller, secrets, access, self.retain_widgets, self.server, self.upstreams)
