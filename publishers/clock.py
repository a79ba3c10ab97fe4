"""The clock that starts New Day."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

from apscheduler.schedulers.asyncio import AsyncIOScheduler  # type: ignore[import-untyped]


class NewDayClock:
    """It is given each instant, since a cron trigger fires twice in a repeated hour."""

    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring = ring
        self._set_for: tuple[float, int] | None = None
        self._scheduler = AsyncIOScheduler(timezone=UTC)
        self._scheduler.start()

    def set(self, instant: float) -> None:
        # The scheduler sleeps by the monotonic clock, so it must hear when the wall clock moves.
        wanted = instant, round(time.time() - time.monotonic())
        if wanted != self._set_for:
            self._set_for = wanted
            self._scheduler.add_job(
                self._fire,
                "date",
                run_date=datetime.fromtimestamp(instant, UTC),
                id="newday",
                replace_existing=True,
                misfire_grace_time=None,
                coalesce=True,
                max_instances=1,
            )

    async def _fire(self) -> None:
        self._set_for = None
        self._ring()
