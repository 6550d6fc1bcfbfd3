"""The stored side of the generation cache: one key's row, its lease and its bytes."""

import secrets

from sqlalchemy import Connection, and_, delete, or_, select, update

from ..memory.content import check_name, digest_of, to_bytes
from ..memory.db.columns import key_of
from ..memory.db.database import Database
from ..memory.db.guard_schema import cache, cache_blobs

ITS_BLOB = and_(cache_blobs.c.user_key == cache.c.user_key, cache_blobs.c.digest == cache.c.digest)


def owner_key(user: str | None) -> str:
    return "" if user is None else key_of(check_name("user", user))


class Slot:
    """One request's hold on one key."""

    def __init__(self, db: Database, key: str, user: str | None, lease: float) -> None:
        self._db = db
        self._lease = lease
        self._owner, self._key = owner_key(user), key_of(check_name("key", key))
        self._maker = secrets.token_hex(16)
        self._row = and_(cache.c.user_key == self._owner, cache.c.key == self._key)
        self._held = and_(self._row, cache.c.maker == self._maker)
        self._damaged: str | None = None

    def read(self) -> bytes | str | None:
        """The artefact, if it is there and whole."""
        query = select(cache.c.digest, cache.c.is_text, cache_blobs.c.bytes).outerjoin(cache_blobs, ITS_BLOB)
        with self._db.read() as conn:
            digest, is_text, data = conn.execute(query.where(self._row)).first() or (None, False, None)
        if not isinstance(data, bytes) or digest_of(data) != digest:
            self._damaged = digest
            return None
        return data.decode("utf-8", "surrogatepass") if is_text else data

    def count_hit(self) -> None:
        with self._db.write() as conn:
            conn.execute(update(cache).where(self._row).values(hits=cache.c.hits + 1))

    def claim(self) -> bool:
        """Become the maker, unless another is, or has finished since `read`."""
        with self._db.write() as conn:
            now = self._db.now(conn)
            lease = {"digest": None, "maker": self._maker, "leased_until": now + self._lease}
            new = {"user_key": self._owner, "key": self._key, "is_text": False, "hits": 0, "misses": 0}
            unmade = and_(cache.c.digest.is_(None), cache.c.leased_until <= now)
            free = or_(unmade, cache.c.digest == self._damaged) if self._damaged else unmade
            upsert = self._db.insert(cache).on_conflict_do_update(
                index_elements=list(cache.primary_key), set_=lease, where=free
            )
            return conn.execute(upsert.values(new | lease).returning(cache.c.key)).first() is not None

    def renew(self) -> None:
        with self._db.write() as conn:
            conn.execute(
                update(cache).where(self._held).values(leased_until=self._db.now(conn) + self._lease)
            )

    def release(self) -> None:
        with self._db.write() as conn:
            conn.execute(delete(cache).where(self._held))

    def fill(self, artefact: bytes | str) -> bool:
        """Store it, unless the lease was lost, as it is when its user is erased meanwhile."""
        data = to_bytes(artefact)
        digest = digest_of(data)
        made = {"digest": digest, "is_text": isinstance(artefact, str), "misses": cache.c.misses + 1}
        with self._db.write() as conn:
            self._lock_blobs(conn, shared=True)
            finish = update(cache).where(self._held).values(maker=None, leased_until=None, **made)
            if not conn.execute(finish).rowcount:
                return False
            insert = self._db.insert(cache_blobs).values(user_key=self._owner, digest=digest, bytes=data)
            conn.execute(
                insert.on_conflict_do_update(
                    index_elements=list(cache_blobs.primary_key),
                    set_={"bytes": insert.excluded.bytes},
                    where=cache_blobs.c.bytes != insert.excluded.bytes,
                )
            )
        return True

    def discard(self) -> bool:
        with self._db.write() as conn:
            self._lock_blobs(conn)
            row = conn.execute(delete(cache).where(self._row).returning(cache.c.digest)).first()
            if row and row.digest:
                unused = ~select(cache.c.key).where(ITS_BLOB).exists()
                conn.execute(
                    delete(cache_blobs).filter_by(user_key=self._owner, digest=row.digest).where(unused)
                )
        return row is not None

    def _lock_blobs(self, conn: Connection, *, shared: bool = False) -> None:
        self._db.lock(conn, f"cache:{self._owner}", shared=shared)
