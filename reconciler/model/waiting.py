"""Waiting for something that may never happen."""

import asyncio
import contextlib


async def wait_at_most(seconds: float, *events: asyncio.Event) -> None:
    """Until each has been set, or the time is up."""
    with contextlib.suppress(TimeoutError):
        # Not wait_for: in Python 3.11 it drops a cancellation that comes together with the event.
        async with asyncio.timeout(seconds):
            for event in events:
                await event.wait()
