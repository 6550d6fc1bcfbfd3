"""Admits due users through a rate limiter, and keeps the rest waiting in the store."""

import secrets
import time
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from pydantic import ValidationError
from sqlalchemy import Connection, bindparam, case, delete, func, or_, select, update

from ..memory.db.columns import key_of
from ..memory.db.database import chunks
from ..memory.db.guard_schema import batch as table
from ..memory.errors import InputError
from ..memory.records import Frozen
from ..memory.store import Memory
from ..memory.util.content import check_name, check_names
from ..memory.util.times import Duration, Time, to_datetime, to_seconds, to_unix
from ..memory.util.twins import async_twin
from .arguments import check_positive, core_of
from .limiter import RateLimiter

LEASE_SECONDS = 300.0

_FREE = or_(table.c.leased_until.is_(None), table.c.leased_until <= bindparam("moment"))
_NEXT = (
    select(table.c.n, table.c.user_id, table.c.key, table.c.due_at, table.c.attempts)
    .where(table.c.queue == bindparam("name"), _FREE)
    .order_by(table.c.place, table.c.n)
    .limit(bindparam("most"))
)
_LEASE = (
    update(table)
    .where(table.c.n.in_(bindparam("rows", expanding=True)))
    .values(
        attempts=table.c.attempts + 1,
        leased_until=bindparam("until"),
        # One crash costs no place. A job that keeps failing goes to the back, or it would starve the rest.
        place=case((table.c.attempts > 0, bindparam("until")), else_=table.c.place),
    )
)
_ACK = (
    delete(table)
    .where(*(table.c[name] == bindparam(name) for name in ("user_key", "queue", "key", "attempts")))
    .returning(table.c.due_again)
)


class Lease(Frozen):
    """The right to run one user's job until `expires_at`."""

    user_id: str
    key: str  # the same each time that this job is offered: use it to drop duplicates
    attempt: int  # from 1
    due_at: datetime
    expires_at: datetime


class BatchStats(Frozen):
    waiting: int  # the spillover, with expired leases
    leased: int
    oldest_due_at: datetime | None  # of those who wait


class Batch:
    """A durable line of users. It runs no jobs: hand each lease to the application's own queue.

    Args:
        memory: The store that keeps the line.
        limiter: Each lease takes one place in its window.
        name: Tells one line from another on the same store.
        lease: How long a job may go unacknowledged before it is offered again.
    """

    def __init__(
        self, memory: Memory, limiter: RateLimiter, *, name: str = "default", lease: Duration = LEASE_SECONDS
    ) -> None:
        self._core = core_of(memory)
        if not isinstance(limiter, RateLimiter):
            raise InputError(f"limiter must be a RateLimiter, not {type(limiter).__name__}")
        self._db = self._core.db
        self._limiter = limiter
        self._queue = key_of(check_name("name", name))
        self._lease = to_seconds("lease", lease)
        insert = self._db.insert(table)
        self._enter = insert.on_conflict_do_update(
            index_elements=["user_key", "queue"],
            set_={"due_again": func.coalesce(table.c.due_again, insert.excluded.due_at)},
            where=table.c.attempts > 0,
        )

    def due(self, ids: Iterable[str], now: Time | None = None) -> None:
        """Put users in line. One who waits keeps their place; one who is leased comes again after `ack`."""
        users, given = check_names("ids", ids), _given(now)
        if users:
            with self._db.write() as conn:
                self._lock(conn)
                moment = self._moment(conn, given)
                conn.execute(self._enter, [self._row(user, moment) for user in users])

    def admit(self, now: Time | None = None, *, limit: int | None = None) -> list[Lease]:
        """Lease as many users as the limiter has room for, and at most `limit`, longest waiting first."""
        given, most = _given(now), self._limiter.max_per_minute
        if limit is not None:
            most = min(most, check_positive("limit", limit))
        window = self._limiter._stored_in(self._db)
        if window is None:  # it may write to this very file, so it is asked outside the transaction
            with self._db.read() as conn:
                wanted = len(self._next(conn, self._moment(conn, given), most))
            most = self._limiter._window.take(wanted, given).granted
        with self._db.write() as conn:
            self._lock(conn)
            moment = self._moment(conn, given)
            rows = self._next(conn, moment, most)
            if window and rows:
                rows = rows[: window.take_in(conn, len(rows), given).granted]
            for some in chunks(rows):
                conn.execute(_LEASE, {"rows": [row.n for row in some], "until": moment + self._lease})
        expires_at = to_datetime(moment + self._lease)
        return [
            Lease(user_id=user, key=key, attempt=tries + 1, due_at=to_datetime(due), expires_at=expires_at)
            for _, user, key, due, tries in rows
        ]

    def ack(self, lease: Lease | Mapping[str, Any]) -> bool:
        """The job is done. False if it was acknowledged before, or has been offered again since."""
        try:
            lease = Lease.model_validate(lease)
        except ValidationError:
            raise InputError(f"ack takes a Lease from admit, or its dict, not {lease!r:.80}") from None
        held = {"user_key": key_of(lease.user_id), "key": lease.key, "attempts": lease.attempt}
        with self._db.write() as conn:
            self._lock(conn, shared=True)
            row = conn.execute(_ACK, held | {"queue": self._queue}).first()
            if row and row.due_again is not None:
                conn.execute(self._enter, self._row(lease.user_id, row.due_again))
        return row is not None

    def stats(self, now: Time | None = None) -> BatchStats:
        """How many users wait, and how many are leased."""
        query = select(func.count(), func.count().filter(_FREE), func.min(table.c.due_at).filter(_FREE))
        with self._db.read() as conn:
            moment = {"moment": self._moment(conn, _given(now))}
            total, waiting, oldest = conn.execute(query.where(table.c.queue == self._queue), moment).one()
        return BatchStats(
            waiting=waiting,
            leased=total - waiting,
            oldest_due_at=None if oldest is None else to_datetime(oldest),
        )

    def _lock(self, conn: Connection, *, shared: bool = False) -> None:
        self._db.lock(conn, f"batch:{self._queue}", shared=shared)

    def _moment(self, conn: Connection, given: float | None) -> float:
        if given is not None:
            return given
        # Machines' clocks differ, and a fast one would end another's lease early.
        return self._db.now(conn) if self._core._clock is time.time else self._core.now()

    def _next(self, conn: Connection, moment: float, most: int) -> list[Any]:
        return list(conn.execute(_NEXT, {"name": self._queue, "moment": moment, "most": most}))

    def _row(self, user_id: str, due_at: float) -> dict[str, Any]:
        return {
            "queue": self._queue,
            "user_key": key_of(user_id),
            "user_id": user_id,
            "key": secrets.token_hex(16),
            "due_at": due_at,
            "place": due_at,
            "attempts": 0,
        }

    adue = async_twin(due)
    aadmit = async_twin(admit)
    aack = async_twin(ack)


def _given(now: Time | None) -> float | None:
    return None if now is None else to_unix("now", now)
