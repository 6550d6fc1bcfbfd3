"""What holds store-wide: revoked witnesses, allowed digests, and the embedder's identity."""

from dataclasses import dataclass

from sqlalchemy import Connection, select

from ..db import schema
from ..db.database import Database

# The policy's version is kept as a row of the walls table, so that one query checks all that a read
# depends on. No namespace hashes to this key.
POLICY_KEY = "policy"
EMBEDDER, DIMENSIONS, GENERATION = "embedder", "dimensions", "generation"


@dataclass(frozen=True)
class Policy:
    version: int = -1
    revoked: frozenset[str] = frozenset()
    allowed: frozenset[str] = frozenset()
    embedder: str | None = None  # None until the first entry is written
    dimensions: int | None = None
    generation: str | None = None  # changes when the store is reindexed


def load_policy(conn: Connection, version: int) -> Policy:
    settings = {row.name: row.value for row in conn.execute(select(schema.settings))}
    return Policy(
        version,
        frozenset(conn.execute(select(schema.revocations.c.witness)).scalars()),
        frozenset(conn.execute(select(schema.allowances.c.digest)).scalars()),
        settings.get(EMBEDDER),
        int(settings[DIMENSIONS]) if DIMENSIONS in settings else None,
        settings.get(GENERATION),
    )


def announce(db: Database, conn: Connection) -> None:
    """Make every process load the policy again once this transaction commits."""
    walls = schema.walls
    row = db.insert(walls).values(key=POLICY_KEY, id=0, namespace="", version=1, stamp=0.0)
    conn.execute(row.on_conflict_do_update(index_elements=["key"], set_={"version": walls.c.version + 1}))


def set_settings(db: Database, conn: Connection, values: dict[str, str]) -> None:
    for name, value in values.items():
        row = db.insert(schema.settings).values(name=name, value=value)
        conn.execute(row.on_conflict_do_update(index_elements=["name"], set_={"value": row.excluded.value}))
    announce(db, conn)
