"""Lets a watcher in the background stop the work that it watches over."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine
from typing import Any


@contextlib.asynccontextmanager
async def interrupted_by(watch: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """If `watch` raises, the block is cancelled and raises the same."""

    async def watching() -> None:
        try:
            await watch
        except Exception:
            interruption.reschedule(0)
            raise

    try:
        async with asyncio.timeout(None) as interruption:
            task = asyncio.create_task(watching())
            try:
                yield
            finally:
                task.cancel()
                await asyncio.wait([task])
                watch.close()  # it may never have begun
    except TimeoutError:
        if interruption.expired():
            task.result()
        raise
