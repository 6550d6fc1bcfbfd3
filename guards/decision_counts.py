"""How many messages got each decision on each day. No user id or text is kept."""

import logging
import threading
from collections import Counter
from collections.abc import Iterable
from functools import partial
from weakref import WeakKeyDictionary

from sqlalchemy import select

from ..memory.db.database import Database
from ..memory.db.guard_schema import boundary_counts as table
from ..memory.store import Memory
from ..memory.util.forks import reset_in_child
from ..memory.util.times import to_datetime
from .boundary import Decision

log = logging.getLogger("troth.boundary")

CONCERN = "concern"
FLUSH_SECONDS = 10.0


def boundary_counts(memory: Memory) -> dict[str, dict[str, int]]:
    """The counts by UTC day, oldest first, and then by category. An `ok` with a concern is `concern`."""
    db = memory._core.db
    _TALLY.flush(db)
    days: dict[str, dict[str, int]] = {}
    with db.read() as conn:
        for day, category, count in conn.execute(select(table).order_by(table.c.day, table.c.category)):
            days.setdefault(day, {})[category] = count
    return days


def count_decisions(memory: Memory, decisions: Iterable[Decision]) -> None:
    """Add to today's counts on another thread. It never raises, and never waits for the database."""
    try:
        day = to_datetime(memory._core.now()).date().isoformat()
        names = [
            CONCERN if d.concern and not d.stopped else d.category.value for d in decisions if not d.failed
        ]
        if names:
            memory._core.before_close["boundary counts"] = partial(_TALLY.flush, memory._core.db)
            _TALLY.add(memory._core.db, [(day, name) for name in names])
    except Exception as error:
        log.warning("cannot count boundary decisions: %s", error)


class _Tally:
    """The counts that wait for each database. One has an entry here just while its writer runs."""

    def __init__(self) -> None:
        self._after_fork()
        reset_in_child(self)

    def _after_fork(self) -> None:
        self._changed = threading.Condition()
        self._waiting: WeakKeyDictionary[Database, Counter[tuple[str, str]]] = WeakKeyDictionary()

    def add(self, db: Database, keys: Iterable[tuple[str, str]]) -> None:
        with self._changed:
            if db not in self._waiting:
                # Not a daemon, so that a normal exit waits for the last counts.
                threading.Thread(target=self._run, args=(db,), name="troth-counts", daemon=False).start()
            self._waiting.setdefault(db, Counter()).update(keys)

    def flush(self, db: Database) -> None:
        with self._changed:
            self._changed.wait_for(lambda: db not in self._waiting, FLUSH_SECONDS)

    def _run(self, db: Database) -> None:
        while True:
            with self._changed:
                counts = self._waiting.pop(db)
                if not counts:
                    self._changed.notify_all()
                    return
                self._waiting[db] = Counter()
            try:
                _write(db, counts)
            except Exception as error:
                log.warning("lost the count of %d boundary decisions: %s", counts.total(), error)


def _write(db: Database, counts: Counter[tuple[str, str]]) -> None:
    insert = db.insert(table)
    adding = insert.on_conflict_do_update(
        index_elements=["day", "category"], set_={"count": table.c["count"] + insert.excluded["count"]}
    )
    # In one order, so that two machines cannot wait for each other's rows.
    rows = [{"day": day, "category": name, "count": n} for (day, name), n in sorted(counts.items())]
    with db.write() as conn:
        conn.execute(adding, rows)


_TALLY = _Tally()
