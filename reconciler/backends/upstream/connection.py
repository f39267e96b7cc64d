"""Supervising one upstream. As with git, a notification, a failure and a poll all say only "look now"."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import structlog
from mcp.shared.exceptions import MCPError
from pydantic_core import to_json

from reconciler.backends.lifetime import Uses
from reconciler.backends.oauth import Tokens
from reconciler.backends.secrets import Secrets
from reconciler.backends.upstream.link import Exchange, Link
from reconciler.backends.upstream.links import Links
from reconciler.backends.upstream.offers import Lists, offer_of, read_lists
from reconciler.backends.upstream.transports import Unavailable
from reconciler.model import limits
from reconciler.model.errors import ToolError
from reconciler.model.snapshot import LIST_NAMES
from reconciler.model.upstream import Offer, Upstream
from reconciler.model.values import Json, digest
from reconciler.model.waiting import wait_at_most

log = structlog.get_logger()

Role = Literal["shared", "judge", "visit"]
"""Under --auth-upstream, that upstream has a `visit` for each token, and its own connection only watches it."""

_SHORTEST_PAUSE = 0.02
_LONGEST_PAUSE = 2.0
_SUBSCRIBE_SECONDS = 5
_ANSWER_SECONDS = 10


@dataclass(frozen=True)
class Hooks:
    """How connections reach the rest of the process. A server's name and an upstream's id come first."""

    changed: Callable[[], None]
    """An offer has changed."""
    updated: Callable[[str, str, str], None]
    """The resource at this URI has changed."""
    subscriptions: Callable[[str, str], frozenset[str]]
    """The URIs that clients are subscribed to."""


class Connection:
    def __init__(
        self,
        server: str,
        upstream: Upstream,
        supplied: object,
        secrets: Secrets,
        tokens: Tokens,
        hooks: Hooks,
        interval: float,
        role: Role,
    ) -> None:
        self.links = Links(server, upstream, supplied, secrets, tokens, self._on_change)
        self.uses = Uses()
        self.offer: Offer | None = None
        """Its last lists, which stay while it is down."""
        self.error: str | None = "has not answered yet"
        self.listed = asyncio.Event()
        self.looked = asyncio.Event()
        """Set once a first attempt to list it has ended, well or badly."""
        self.is_refused = False
        """Whether the upstream is up, and wants a better token. To all but a shared one that is no failure."""
        self._role = role
        self._server, self._id = server, upstream.id
        self._hooks, self._interval = hooks, interval
        self._lists: Lists = {}
        self._fingerprint = ""
        self._wake = asyncio.Event()
        self._subscribing = asyncio.Lock()
        self._listening: tuple[Link, asyncio.Task[None]] | None = None
        self._supervising = asyncio.create_task(self._supervise())

    def look_now(self) -> None:
        self._wake.set()

    async def subscribe(self, uris: frozenset[str]) -> None:
        """Returns once the upstream knows of these subscriptions, or has had its chance. A later look tries again."""
        with contextlib.suppress(Unavailable, ToolError, TimeoutError):
            async with asyncio.timeout(_SUBSCRIBE_SECONDS):
                if not uris <= (link := await self.links.main()).subscribed:
                    await self._follow(link)

    async def answers(self) -> bool:
        """Whether it takes our credentials at this moment."""
        with contextlib.suppress(Unavailable, MCPError, TimeoutError):
            async with asyncio.timeout(_ANSWER_SECONDS):
                link = await self.links.main()
                method = "server/discover" if link.generation == "stateless" else "ping"
                await link.request(method, {}, Exchange(await self.links.headers()))
                return True
        self.look_now()
        return False

    async def retire(self) -> None:
        self._supervising.cancel()
        self.looked.set()
        await self.uses.none()
        await self.close()

    async def close(self) -> None:
        tasks = [self._supervising, *(self._listening[1:] if self._listening else ())]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await self.links.close()

    def _on_change(self, method: str, params: Json) -> None:
        if method == "notifications/resources/updated":
            self._hooks.updated(self._server, self._id, str(params.get("uri")))
        elif method == "closed" or method.endswith("/list_changed"):
            self._wake.set()

    async def _supervise(self) -> None:
        pause = _SHORTEST_PAUSE
        while True:
            self._wake.clear()
            # Some upstreams notify on every list. The longer that finds nothing new, the longer they must wait.
            pause = _SHORTEST_PAUSE if await self._look() else min(pause * 2, _LONGEST_PAUSE)
            self.looked.set()
            if self.error:
                await asyncio.sleep(self.links.retry_in or pause)
                continue
            looked_at = time.monotonic()
            await wait_at_most(self._interval, self._wake)
            if (rest := time.monotonic() - looked_at) < _LONGEST_PAUSE:
                await asyncio.sleep(pause - rest)
            else:
                pause = _SHORTEST_PAUSE

    async def _look(self) -> bool:
        """Whether its lists have changed. Listing is also how a hang or a restart is found."""
        link = None
        try:
            link = await self.links.main()
            if self.links.has_stale_secrets() and self.uses.is_idle:
                self.links.drop(link)
                link = await self.links.main()
            offer = await self._read(link)
        except (Unavailable, MCPError, ToolError) as error:
            if isinstance(error, Unavailable) and error.challenge and self._role != "shared":
                self.error, self.is_refused = None, True
                self.listed.set()
                return False
            self._failed(link, self.links.reason(error))
            self.links.after_failure(link, error)
            return False
        except Exception as error:
            log.exception("listing failed", server=self._server, upstream=self._id)
            self._failed(link, f"could not be used ({type(error).__name__} in the reconciler)")
            return False
        if self.error and self._role != "visit":
            log.info("upstream connected", server=self._server, upstream=self._id, protocol=link.generation)
        self.error, self.is_refused = None, False
        if offer:
            self.offer = offer
            self._hooks.changed()
        self.listed.set()
        return offer is not None

    async def _read(self, link: Link) -> Offer | None:
        """None if there is nothing new."""
        started = time.monotonic()
        try:
            async with asyncio.timeout(limits.UPSTREAM_SECONDS):
                await self._follow(link)  # First, so that no change falls between the two.
                lists, errors = await read_lists(link, await self.links.headers())
        except TimeoutError:
            if self.error is None and link.may_be_busy(started):
                return None
            raise Unavailable(f"did not give its lists within {limits.UPSTREAM_SECONDS} s") from None
        self._lists = {**self._lists, **lists}
        complaints = [
            f"its list of {name} {self.links.reason(error)}, so the last one stays" for name, error in errors.items()
        ]
        last, self._fingerprint = self._fingerprint, digest(to_json([self._lists, complaints]))
        return await asyncio.to_thread(offer_of, self._lists, complaints) if self._fingerprint != last else None

    def _failed(self, link: Link | None, why: str) -> None:
        if link:
            self.links.drop(link, why)
        if self._role != "visit" and (self.error is None or not self.looked.is_set()):
            log.warning("upstream is down", server=self._server, upstream=self._id, reason=why)
        self.error = why

    async def _follow(self, link: Link) -> None:
        """Asks to be told of changes to its lists, and to the resources that our clients are subscribed to."""
        async with self._subscribing:
            wanted = self._hooks.subscriptions(self._server, self._id)
            headers = await self.links.headers()
            if link.generation == "stateless":
                with contextlib.suppress(TimeoutError):  # The poll covers an upstream that does not tell.
                    async with asyncio.timeout(_SUBSCRIBE_SECONDS):
                        await self._listen(link, wanted, headers)
            elif link.can("resources", "subscribe"):
                for uri in wanted ^ link.subscribed:
                    with contextlib.suppress(MCPError):
                        await link.request(
                            f"resources/{'' if uri in wanted else 'un'}subscribe", {"uri": uri}, Exchange(headers)
                        )
                    link.subscribed ^= {uri}

    async def _listen(self, link: Link, uris: frozenset[str], headers: dict[str, str]) -> None:
        """A stream's filter is fixed, so a new one is opened before the old is closed."""
        old_link, old = self._listening or (None, None)
        if old and old_link is link and not old.done() and uris == link.subscribed:
            return
        exchange = Exchange(headers)
        wanted = {f"{name}ListChanged": True for name in LIST_NAMES} | {"resourceSubscriptions": sorted(uris)}

        async def listen() -> None:
            with contextlib.suppress(MCPError):
                with contextlib.suppress(Unavailable):
                    await link.request("subscriptions/listen", {"notifications": wanted}, exchange)
                self._wake.set()
            exchange.events.put_nowait(None)

        self._listening, link.subscribed = (link, asyncio.create_task(listen())), uris
        try:
            await exchange.events.get()
        finally:
            if old:
                old.cancel()
