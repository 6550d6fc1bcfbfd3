"""The ledger's writes: appending, pruning and erasing."""

import time
from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, and_, delete, or_, select

from ..db.columns import number_of
from ..db.database import Database
from ..db.ledger_schema import erasures, events
from ..walls import Actor, user_of
from .outbox import Queued

_LOCK = "ledger"
_PRUNE_ROWS = 2000  # in one transaction, so that other writers get their turn
_ERASURE_SECONDS = 3600  # longer than any event waits in a queue


def in_wall(namespace: str) -> ColumnElement[bool]:
    return and_(events.c.namespace_number == number_of(namespace), events.c.namespace == namespace)


def by_principal(principal: str) -> ColumnElement[bool]:
    return and_(events.c.principal_number == number_of(principal), events.c.principal == principal)


def append(db: Database, batch: list[Queued]) -> None:
    names = {
        name for _, serve in batch for name in (serve.principal, *(one.namespace for one in serve.served))
    }
    numbers = {name: number_of(name) for name in names}
    with db.write() as conn:
        db.lock(conn, _LOCK, shared=True)
        recent = select(erasures).where(erasures.c.at >= batch[0][0])
        erased = {row.principal_number: row.at for row in conn.execute(recent)}

        def is_erased(user: str | None, queued: float) -> bool:
            return user is not None and erased.get(number_of(user), 0.0) >= queued

        rows = [
            {
                "retrieval_id": serve.retrieval_id,
                "rank": one.rank,
                "kind": one.kind.value,
                "namespace": one.namespace,
                "namespace_number": numbers[one.namespace],
                "memory_id": one.memory_id,
                "principal": serve.principal,
                "principal_number": numbers[serve.principal],
                "actor": serve.actor.value,
                "similarity": one.similarity,
                "ts_unix": serve.ts_unix,
            }
            for queued, serve in batch
            for one in reversed(serve.served)  # so that newest first is also best rank first
            if not erased
            or not is_erased(serve.principal if serve.actor is Actor.USER else user_of(one.namespace), queued)
        ]
        if rows:
            conn.execute(
                db.insert(events).on_conflict_do_nothing(index_elements=["retrieval_id", "rank"]), rows
            )


def prune(db: Database, before: int) -> int:
    oldest = select(events.c.n).where(events.c.ts_unix < before).order_by(events.c.ts_unix).limit(_PRUNE_ROWS)
    total = 0
    while True:
        with db.write() as conn:
            started = time.monotonic()
            count = conn.execute(delete(events).where(events.c.n.in_(oldest))).rowcount
        total += count
        if not count:
            return total
        if db.is_sqlite and count == _PRUNE_ROWS:  # waiting writers poll; they need a gap to find
            time.sleep((time.monotonic() - started) / 2)


def erase_user(db: Database, conn: Connection, user: str, namespaces: Sequence[str]) -> int:
    """Remove a user's events, and an operator's reads of their walls, which name the user too."""
    db.lock(conn, _LOCK)
    now = time.time()
    conn.execute(delete(erasures).where(erasures.c.at < now - _ERASURE_SECONDS))
    mark = db.insert(erasures).values(principal_number=number_of(user), at=now)
    conn.execute(mark.on_conflict_do_update(index_elements=["principal_number"], set_={"at": now}))
    asked = and_(by_principal(user), events.c.actor == Actor.USER.value)
    return conn.execute(delete(events).where(or_(asked, *map(in_wall, namespaces)))).rowcount
