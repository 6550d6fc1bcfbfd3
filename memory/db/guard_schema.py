"""The guards' tables. A change here needs a new migration.

A table with a `user_key` column, which holds `key_of(user id)`, is erased and exported with that user.
"""

from sqlalchemy import BigInteger, Column, Table, Text

from .schema import metadata

boundary_counts = Table(
    "troth_boundary_counts",
    metadata,
    Column("day", Text, primary_key=True),  # ISO date, UTC
    Column("category", Text, primary_key=True),
    Column("count", BigInteger, nullable=False),
)
