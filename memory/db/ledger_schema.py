"""The ledger's tables. A change here needs a new migration."""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, SmallInteger, Table, Text

from .columns import AnyText, Serial
from .schema import metadata

events = Table(
    "troth_events",
    metadata,
    Column("n", Serial, primary_key=True),
    Column("retrieval_id", AnyText, nullable=False),
    Column("rank", Integer, nullable=False),
    Column("kind", Text, nullable=False),
    Column("namespace", AnyText, nullable=False),
    Column("namespace_number", BigInteger, nullable=False),
    Column("memory_id", AnyText, nullable=False),
    Column("principal", AnyText, nullable=False),
    Column("principal_number", BigInteger, nullable=False),
    # Any string can be a user's id, so the principal's name cannot mark an operator.
    Column("actor", SmallInteger, nullable=False),
    Column("similarity", Double),
    Column("ts_unix", BigInteger, nullable=False),
    Index("troth_events_once", "retrieval_id", "rank", unique=True),
    Index("troth_events_by_wall", "namespace_number", "ts_unix", "n"),
    Index("troth_events_by_principal", "principal_number", "ts_unix", "n"),
    Index("troth_events_by_time", "ts_unix", "n"),
)

# Tells other processes to drop the events that they had queued for a user who is now erased.
erasures = Table(
    "troth_erasures",
    metadata,
    Column("principal_number", BigInteger, primary_key=True, autoincrement=False),
    Column("at", Double, nullable=False),
)
