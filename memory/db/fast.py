"""The few queries that every search makes, run on the driver's own cursor.

SQLAlchemy takes longer to run a small query than SQLite does. The SQL is the same on both databases.
"""

from collections.abc import Generator, Sequence
from itertools import chain
from typing import Any

from sqlalchemy import Boolean, Column, Connection
from sqlalchemy.exc import DBAPIError

from .columns import AnyText, unescape

_ROWS_AT_ONCE = 500


class FastSelect:
    """Columns of one table. In `where`, `?` is a number or a key, and a last `(...)` is a list of them."""

    def __init__(self, columns: Sequence[Column[Any]], where: str) -> None:
        names = ", ".join(f'"{column.name}"' for column in columns)
        self._sql = f"SELECT {names} FROM {columns[0].table.name} WHERE {where}"
        self._texts = [at for at, column in enumerate(columns) if isinstance(column.type, AnyText)]
        self._flags = [at for at, column in enumerate(columns) if isinstance(column.type, Boolean)]

    def all(self, conn: Connection, *values: object, among: Sequence[object] = ()) -> list[Sequence[Any]]:
        return list(chain.from_iterable(self.batches(conn, *values, among=among)))

    def batches(
        self, conn: Connection, *values: object, among: Sequence[object] = ()
    ) -> Generator[Sequence[Sequence[Any]], None, None]:
        """Close it if it is not read to its end."""
        sql, dialect = self._sql.replace("...", ",".join("?" * len(among))), conn.dialect
        driver: Any = conn.connection.dbapi_connection
        try:
            is_sqlite = dialect.name == "sqlite"
            cursor = driver.cursor() if is_sqlite else driver.cursor(binary=True)
            try:
                cursor.execute(sql if is_sqlite else sql.replace("?", "%s"), (*values, *among))
                while rows := cursor.fetchmany(_ROWS_AT_ONCE):
                    yield [self._decoded(row) for row in rows] if self._texts or self._flags else rows
                    if len(rows) < _ROWS_AT_ONCE:
                        break
            finally:
                cursor.close()
        except dialect.loaded_dbapi.Error as error:
            if dialect.is_disconnect(error, driver, None):
                conn.invalidate(error)
            raise DBAPIError(None, None, error) from error

    def _decoded(self, row: Sequence[Any]) -> list[Any]:
        values = list(row)
        for at in self._texts:
            if values[at] and not values[at].isascii():
                values[at] = unescape(values[at])
        for at in self._flags:
            values[at] = bool(values[at])
        return values
