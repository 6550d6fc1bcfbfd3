"""A sliding 60-second window, kept in this process or in the store."""

import asyncio
import math
import threading
import time
from bisect import bisect_right
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, select

from ..memory.db.columns import key_of
from ..memory.db.database import Database
from ..memory.db.guard_schema import grants
from ..memory.store import Memory
from ..memory.util.content import check_name
from ..memory.util.forks import reset_in_child
from ..memory.util.times import Duration, Time, to_seconds, to_unix
from .arguments import check_positive, core_of

WINDOW_SECONDS = 60.0
# Grants outlive the window, so that it stays exact when callers' `now`s arrive out of order.
_KEPT_SECONDS = 600.0
_SHORTEST_SLEEP = 0.005

_MINE = grants.c.limiter == bindparam("key")
_IN_WINDOW = select(func.count(), func.min(grants.c.at)).where(_MINE, grants.c.at > bindparam("since"))
_GRANT = grants.insert().inline()
_FORGET = delete(grants).where(_MINE, grants.c.at < bindparam("before"))


class Taken(NamedTuple):
    granted: int
    wait: float  # seconds until the oldest grant leaves the window


def _decide(limit: int, wanted: int, held: int, oldest: float | None, moment: float) -> Taken:
    wait = 0.0 if oldest is None else oldest + WINDOW_SECONDS - moment
    return Taken(max(0, min(wanted, limit - held)), wait)


def _window_start(moment: float) -> float:
    return round(moment - WINDOW_SECONDS, 6)  # as times are, or float error would move the edge


class _LocalWindow:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._grants: list[float] = []
        self._epoch = time.time() - time.monotonic()  # setting the machine's clock must not open the window
        self._after_fork()
        reset_in_child(self)

    def _after_fork(self) -> None:
        self._lock = threading.Lock()

    def take(self, wanted: int, now: float | None) -> Taken:
        with self._lock:
            moment, held = self._epoch + time.monotonic() if now is None else now, self._grants
            first = bisect_right(held, _window_start(moment))
            oldest = held[first] if first < len(held) else None
            taken = _decide(self._limit, wanted, len(held) - first, oldest, moment)
            place = bisect_right(held, moment)
            held[place:place] = [moment] * taken.granted
            del held[: bisect_right(held, moment - _KEPT_SECONDS)]
            return taken


class _SharedWindow:
    def __init__(self, db: Database, key: str, limit: int) -> None:
        self.db = db
        self._key = key_of(key)
        self._limit = limit
        self._was_full = False

    def take(self, wanted: int, now: float | None) -> Taken:
        if self._was_full:  # a refusal needs no lock, so waiters do not hold up the store's writers
            with self.db.read() as conn:
                taken, _ = self._look(conn, wanted, now)
            if not taken.granted:
                return taken
        with self.db.write() as conn:
            taken = self.take_in(conn, wanted, now)
        self._was_full = not taken.granted
        return taken

    def take_in(self, conn: Connection, wanted: int, now: float | None) -> Taken:
        self.db.lock(conn, f"limiter:{self._key}")
        taken, moment = self._look(conn, wanted, now)
        if taken.granted:
            conn.execute(_GRANT, [{"limiter": self._key, "at": moment}] * taken.granted)
            conn.execute(_FORGET, {"key": self._key, "before": moment - _KEPT_SECONDS})
        return taken

    def _look(self, conn: Connection, wanted: int, now: float | None) -> tuple[Taken, float]:
        moment = self.db.now(conn) if now is None else now
        held, oldest = conn.execute(_IN_WINDOW, {"key": self._key, "since": _window_start(moment)}).one()
        return _decide(self._limit, wanted, held, oldest, moment), moment


class RateLimiter:
    """Lets at most `max_per_minute` calls through in any 60 seconds.

    Args:
        max_per_minute: The limit.
        memory: Shares the window with every process on this store. Without it, it is this object's own.
        key: Limiters on one store share a window if they have the same key.
    """

    def __init__(self, max_per_minute: int, *, memory: Memory | None = None, key: str = "default") -> None:
        self._limit = limit = check_positive("max_per_minute", max_per_minute)
        key = check_name("key", key)
        self._window = (
            _LocalWindow(limit) if memory is None else _SharedWindow(core_of(memory).db, key, limit)
        )

    @property
    def max_per_minute(self) -> int:
        return self._limit

    def allow(self, now: Time | None = None) -> bool:
        """Take a place in the window if there is one. It does not wait for one."""
        return self._window.take(1, None if now is None else to_unix("now", now)).granted > 0

    async def aallow(self, now: Time | None = None) -> bool:
        return await asyncio.to_thread(self.allow, now)

    def acquire(self, *, blocking: bool = True, timeout: Duration | None = None) -> bool:
        """Wait for a place and take it. False if none came within `timeout`, or at once if not `blocking`."""
        deadline = _deadline(blocking, timeout)
        while not (taken := self._window.take(1, None)).granted:
            if (pause := _pause(taken, deadline)) is None:
                return False
            time.sleep(pause)
        return True

    async def aacquire(self, *, blocking: bool = True, timeout: Duration | None = None) -> bool:
        """The same wait, which holds up neither the event loop nor a thread."""
        deadline = _deadline(blocking, timeout)
        while not (taken := await asyncio.to_thread(self._window.take, 1, None)).granted:
            if (pause := _pause(taken, deadline)) is None:
                return False
            await asyncio.sleep(pause)
        return True

    def _stored_in(self, db: Database) -> _SharedWindow | None:
        window = self._window
        return window if isinstance(window, _SharedWindow) and window.db is db else None


def _deadline(blocking: bool, timeout: Duration | None) -> float:
    if not blocking or (timeout is not None and not timeout):
        return -math.inf
    return math.inf if timeout is None else time.monotonic() + to_seconds("timeout", timeout)


def _pause(taken: Taken, deadline: float) -> float | None:
    left = deadline - time.monotonic()
    return min(max(taken.wait, _SHORTEST_SLEEP), left, WINDOW_SECONDS) if left > 0 else None
