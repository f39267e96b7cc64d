"""The links to one upstream: opened when they are needed, in the caller's own generation if the upstream has it."""

import asyncio
import copy
import random
import time
from collections.abc import Awaitable, Callable

from mcp.shared.exceptions import MCPError

from reconciler.backends import request
from reconciler.backends.call import Values
from reconciler.backends.oauth import Tokens
from reconciler.backends.secrets import Secrets
from reconciler.backends.upstream import transports
from reconciler.backends.upstream.link import Link, NotReceived, Unauthorized
from reconciler.backends.upstream.transports import Unavailable
from reconciler.model import limits
from reconciler.model.errors import ToolError
from reconciler.model.redaction import redact
from reconciler.model.template import refs
from reconciler.model.upstream import Upstream
from reconciler.model.values import Json, clipped

_FIRST_DELAY = 0.1
_LONGEST_DELAY = 5.0
_STEADY_SECONDS = 10
"""A link that ends sooner does not reset the back-off."""


class Links:
    def __init__(
        self,
        server: str,
        upstream: Upstream,
        supplied: object,
        secrets: Secrets,
        tokens: Tokens,
        on_change: Callable[[str, Json], None],
    ) -> None:
        self._server, self._upstream, self._supplied = server, upstream, supplied
        self._secrets, self._tokens, self._on_change = secrets, tokens, on_change
        self._own = Values(server, secrets)
        self._own_headers: dict[str, str] = {}
        self._bearer: str | None = None
        self._env: dict[str, str] = {}
        self._main = _Slot()
        self._handshake = _Slot()
        """A second link, for the handshake callers of a stateless upstream."""
        self._is_stateless_only = False
        self._dies_of_discovery = False
        self._retiring: dict[Link, asyncio.Task[None]] = {}

    @property
    def retry_in(self) -> float:
        return max(self._main.retry_at - time.monotonic(), 0)

    async def main(self) -> Link:
        """Raises Unavailable, at once while backing off."""
        return await self._main.get(self._open_main)

    async def for_caller(self, *, is_stateless: bool) -> Link:
        main = await self.main()
        # A command speaks one generation for its life, and a second process would have a state of its own.
        if is_stateless or main.generation == "handshake" or self._upstream.command or self._is_stateless_only:
            return main
        try:
            return await self._handshake.get(self._open_handshake)
        except Unavailable:
            if self._is_stateless_only:
                return main
            raise

    async def headers(self, values: Values | None = None) -> dict[str, str]:
        """For this caller's request, or with no caller, less the headers that use one. Raises ToolError."""
        written = self._upstream.headers
        if values is None:
            written = {n: v for n, v in written.items() if all(ref.source != "caller" for ref in refs(v))}
        headers = request.filled_headers(written, (values or self._own).lookup)
        if self._upstream.oauth2:
            token = await self._tokens.get(self._upstream.oauth2, values or self._own)
            headers["Authorization"] = f"Bearer {token.value}"
        if values is None:
            self._own_headers = headers
        return headers

    def speak_for(self, token: str) -> None:
        """From now on, even in what is under way: an answer to a question may come after a refresh."""
        self._own.sent_secrets = {token, *filter(None, [self._bearer])}
        self._bearer = token

    def redact(self, text: str, values: Values | None = None) -> str:
        return redact(text, self._own.sent_secrets | (values.sent_secrets if values else set()))

    def reason(self, error: Unavailable | MCPError | ToolError) -> str:
        """Ends the sentence "The upstream …"."""
        said = clipped(" ".join(self.redact(str(error)).split()), 300).removesuffix(".")
        return said if isinstance(error, Unavailable) else f"could not be used ({said})"

    def has_stale_secrets(self) -> bool:
        return bool(self._main.link) and self._own.environment(self._upstream.env) != self._env

    def drop(self, link: Link, why: str | None = None) -> None:
        """No new request uses it, and it closes once the last has ended. With `why`, the next attempt waits."""
        for slot in (self._main, self._handshake):
            if slot.link is link:
                slot.link = None
                if why:
                    slot.failed(Unavailable(why))
        if link not in self._retiring:
            self._retiring[link] = task = asyncio.create_task(link.retire())
            task.add_done_callback(lambda _: self._retiring.pop(link))

    def after_failure(self, link: Link | None, error: Exception) -> None:
        """A request has failed. Whether the main link is sound is for the next look to find."""
        if isinstance(error, Unauthorized) and self._upstream.oauth2:
            self._tokens.forget(self._upstream.oauth2, self._own)
        if link and (isinstance(error, NotReceived) or link is self._handshake.link):
            self.drop(link)

    async def close(self) -> None:
        opening = [slot.opening for slot in (self._main, self._handshake) if slot.opening]
        for task in opening:
            task.cancel()
        await asyncio.gather(*opening, return_exceptions=True)
        links = {self._main.link, self._handshake.link, *self._retiring}
        await asyncio.gather(*(link.close() for link in links if link))

    async def _open_main(self) -> Link:
        if self._upstream.command:  # One process at a time: two might both claim a port or a file.
            await asyncio.gather(*map(asyncio.shield, self._retiring.values()))
        if self._handshake.link:
            self.drop(self._handshake.link)
        self._is_stateless_only = False
        return await self._open(discover=not self._dies_of_discovery)

    async def _open_handshake(self) -> Link:
        return await self._open(discover=False)

    async def _open(self, *, discover: bool) -> Link:
        link = None
        try:
            async with asyncio.timeout(limits.UPSTREAM_SECONDS):
                headers = await self.headers()
                link = Link(self._transport(), self._on_change)
                # Some old commands exit at a method that they do not know. If this one does, the next try skips it.
                self._dies_of_discovery = discover and bool(self._upstream.command)
                is_stateless = discover and await link.discover(headers)
                self._dies_of_discovery = False
                if not is_stateless:
                    await link.initialize(headers)
                return link
        except BaseException as error:
            if link:
                await link.close()
            self._is_stateless_only = isinstance(error, MCPError)
            if isinstance(error, Unavailable):
                self.after_failure(None, error)
            if isinstance(error, TimeoutError):
                raise Unavailable(f"did not answer within {limits.UPSTREAM_SECONDS} s") from None
            if isinstance(error, MCPError | ToolError):
                raise Unavailable(self.reason(error)) from None
            raise

    def _transport(self) -> transports.Transport:
        upstream = self._upstream
        if upstream.url:
            return transports.over_http(upstream.url, lambda: self._own_headers, lambda: self._bearer)
        if upstream.command:
            self._env = self._own.environment(upstream.env)
            return transports.over_stdio(
                f"{self._server}: {upstream.id}", upstream.command, self._env, self._own.sent_secrets
            )
        return transports.in_process(self._supplied)


class _Slot:
    """A link, or the one attempt to open it that all who need it share, or the wait before the next."""

    def __init__(self) -> None:
        self.link: Link | None = None
        self.opening: asyncio.Task[Link | None] | None = None
        self.failures = 0
        self.retry_at = 0.0
        self._why = Unavailable()
        self._opened_at: float | None = None

    async def get(self, open_link: Callable[[], Awaitable[Link]]) -> Link:
        if self.link and self.link.failure:
            self.failed(Unavailable(self.link.failure))
            self.link = None
        if self.link is None and self.opening is None and time.monotonic() >= self.retry_at:
            self.opening = asyncio.create_task(self._open(open_link))
        if link := self.link or (self.opening and await asyncio.shield(self.opening)):
            return link
        raise copy.copy(self._why)

    def failed(self, why: Unavailable) -> None:
        if self._opened_at and time.monotonic() - self._opened_at > _STEADY_SECONDS:
            self.failures = 0
        self._opened_at = None
        delay = min(_FIRST_DELAY * 2 ** min(self.failures, 20), _LONGEST_DELAY) * random.uniform(0.8, 1.2)
        self.failures, self.retry_at, self._why = self.failures + 1, time.monotonic() + delay, why

    async def _open(self, open_link: Callable[[], Awaitable[Link]]) -> Link | None:
        try:
            self.link, self._opened_at = await open_link(), time.monotonic()
        except Unavailable as error:
            self.failed(error)
        finally:
            self.opening = None
        return self.link
