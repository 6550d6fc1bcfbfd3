"""The stored counts behind a budget: one row for each user and period."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select, update

from ..memory.db.columns import key_of
from ..memory.db.database import Database
from ..memory.db.guard_schema import budget as table
from ..memory.records import Frozen
from ..memory.util.times import to_datetime
from .periods import Period


class Usage(Frozen):
    """What one user has spent in one period."""

    user_id: str
    period_start: datetime
    period_end: datetime
    calls: int
    tokens: int
    input_tokens: int
    output_tokens: int
    estimated_tokens: int  # the part of `tokens` that no provider reported
    estimated: bool
    cost: float | None  # None if any token had no price
    warned: bool


class Counts(NamedTuple):
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    estimated_tokens: int = 0
    unpriced_tokens: int = 0
    cost: float = 0.0
    warned: bool = False

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def usage(self, user_id: str, span: tuple[float, float]) -> Usage:
        return Usage(
            user_id=user_id,
            period_start=to_datetime(span[0]),
            period_end=to_datetime(span[1]),
            calls=self.calls,
            tokens=self.tokens,
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            estimated_tokens=self.estimated_tokens,
            estimated=self.estimated_tokens > 0,
            cost=None if self.unpriced_tokens or not self.calls else round(self.cost, 10),
            warned=self.warned,
        )


_COUNTS = [table.c[name] for name in Counts._fields]
_SUMMED = Counts._fields[:-1]


def _counts(row: Sequence[Any] | None) -> Counts:
    return Counts() if row is None else Counts(*row[: len(_COUNTS)])


class Spend:
    """The rows of one length of period."""

    def __init__(self, db: Database, period: Period) -> None:
        self._period = period
        insert = db.insert(table)
        self._add = insert.on_conflict_do_update(
            index_elements=list(table.primary_key),
            set_={name: table.c[name] + insert.excluded[name] for name in _SUMMED},
        ).returning(*_COUNTS)

    def _key(self, user_id: str, moment: float) -> dict[str, Any]:
        starts = self._period.around(moment)[0]
        return {"user_key": key_of(user_id), "period": self._period.name, "starts": starts}

    def add(self, conn: Connection, user_id: str, moment: float, more: Counts) -> Counts:
        """The new totals. The row stays locked until the transaction ends."""
        values = self._key(user_id, moment) | more._asdict() | {"user_id": user_id}
        return _counts(conn.execute(self._add, values).one())

    def mark_warned(self, conn: Connection, user_id: str, moment: float) -> None:
        conn.execute(update(table).filter_by(**self._key(user_id, moment)).values(warned=True))

    def of(self, conn: Connection, user_id: str, moment: float) -> Counts:
        return _counts(conn.execute(select(*_COUNTS).filter_by(**self._key(user_id, moment))).first())

    def heaviest(self, conn: Connection, moment: float, limit: int) -> list[Usage]:
        span = self._period.around(moment)
        query = (
            select(*_COUNTS, table.c.user_id)
            .filter_by(period=self._period.name, starts=span[0])
            .order_by((table.c.input_tokens + table.c.output_tokens).desc(), table.c.user_key)
            .limit(limit)
        )
        return [_counts(row).usage(row.user_id, span) for row in conn.execute(query)]


def latest_periods(conn: Connection) -> list[tuple[Period, float]]:
    """Each length of period that a budget has used, with the start of its latest; newest first."""
    rows = conn.execute(select(table.c.period, func.max(table.c.starts)).group_by(table.c.period)).all()
    return [(Period.of(name), starts) for name, starts in sorted(rows, key=lambda r: (-r[1], r[0]))]
