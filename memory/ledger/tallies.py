"""Running counts of the events, so that totals need not read them all.

The tallies cover the events up to a mark. Those after it, the tail, are counted when asked for, and are
folded in a few thousand at a time. So an append is a plain insert, and writers share no counter.
"""

from sqlalchemy import ColumnElement, Connection, Subquery, Table, case, delete, func, literal, select, update
from sqlalchemy import literal_column as sql

from ..db.database import Database
from ..db.ledger_schema import events, kind_tallies, memory_tallies, retrieval_tallies, tally_mark
from ..walls import Actor

# Appends share it. Whoever moves the mark or removes events takes it alone, because PostgreSQL can
# commit a lower `n` after a higher one.
LOCK = "ledger"
ALL_WALLS = -1
FOLD_ROWS = 4000  # few enough that neither a fold nor a count of the tail is felt

_MARK = func.coalesce(select(tally_mark.c.through).scalar_subquery(), 0)
_LAST = func.coalesce(select(func.max(events.c.n)).scalar_subquery(), 0)
_EXTENT = select(_MARK, _LAST)


def extent(conn: Connection) -> tuple[int, int]:
    """The `n` of the last event in the tallies, and of the last of all."""
    mark, last = conn.execute(_EXTENT).one()
    return mark, last


def rows_where(*conditions: ColumnElement[bool]) -> Subquery:
    # OFFSET keeps the planner from walking a whole index for the sake of an outer GROUP BY.
    return select(events).where(*conditions).offset(0).subquery()


def used(rows: Subquery) -> ColumnElement[int]:
    return func.count(case((rows.c.actor != Actor.OPERATOR.value, 1)))


def whole_retrievals(rows: Subquery, through: int, *, by_wall: bool) -> Subquery:
    """The requests, or their parts in each wall, that have no event up to `through` outside `rows`."""
    keys, other = ["retrieval_id", *(["namespace_number"] if by_wall else [])], events.alias()
    columns = [rows.c[key] for key in keys]
    groups = select(*columns, func.count().label("size")).group_by(*columns).subquery()
    # Each "+ 0" keeps the planner on the request's own index.
    same = [other.c.retrieval_id == groups.c.retrieval_id, other.c.n + 0 <= through]
    if by_wall:
        same.append(other.c.namespace_number + 0 == groups.c.namespace_number)
    size = select(func.count()).select_from(other).where(*same).scalar_subquery()
    return select(groups).where(groups.c.size == size).subquery()


def fold(db: Database, most: int) -> bool:
    """Move the mark past up to `most` events. True if the tail is still long."""
    with db.write() as conn:
        db.lock(conn, LOCK)
        mark, last = extent(conn)
        first = conn.execute(select(func.min(events.c.n)).where(events.c.n > mark)).scalar()
        if first is None:
            return False
        through = min(last, first + most - 1)
        _shift(db, conn, rows_where(events.c.n > mark, events.c.n <= through), through, +1)
        row = db.insert(tally_mark).values(id=0, through=through)
        conn.execute(row.on_conflict_do_update(index_elements=["id"], set_={"through": through}))
    return last - through >= FOLD_ROWS


def remove(db: Database, conn: Connection, chosen: ColumnElement[bool]) -> int:
    """Delete events and their part of the tallies. The caller holds `LOCK` alone."""
    mark, _ = extent(conn)
    _shift(db, conn, rows_where(chosen, events.c.n + 0 <= mark), mark, -1)
    for table in (kind_tallies, memory_tallies, retrieval_tallies):
        conn.execute(delete(table).where(table.c.total == sql("0")))  # a bound 0 would miss the index
    count = conn.execute(delete(events).where(chosen)).rowcount
    # SQLite gives out the numbers of the last rows again.
    conn.execute(update(tally_mark).where(tally_mark.c.through > _LAST).values(through=_LAST))
    return count


def _shift(db: Database, conn: Connection, rows: Subquery, through: int, sign: int) -> None:
    def add(table: Table, *values: ColumnElement[int] | ColumnElement[str], source: Subquery) -> None:
        keys = [source.c[key.name] for key in table.primary_key if key.name in source.c]
        query = select(*keys, *values).select_from(source).where(sql("1 = 1")).group_by(*keys)
        insert = db.insert(table).from_select(table.c.keys(), query)
        sums = {name: table.c[name] + insert.excluded[name] for name in ("total", "used") if name in table.c}
        conn.execute(insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=sums))

    total, namespace = func.count() * sign, func.min(rows.c.namespace)
    add(kind_tallies, namespace, total, used(rows) * sign, source=rows)
    add(memory_tallies, namespace, func.min(rows.c.memory_id), total, used(rows) * sign, source=rows)
    add(retrieval_tallies, total, source=whole_retrievals(rows, through, by_wall=True))
    add(retrieval_tallies, literal(ALL_WALLS), total, source=whole_retrievals(rows, through, by_wall=False))
