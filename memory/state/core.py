"""The parts of an open store, which every read and write is handed."""

import os
from collections.abc import Callable

from ..db.database import Database
from ..db.migrations import migrate
from ..errors import StoreError
from ..ledger.outbox import Outbox
from ..ledger.rows import append
from ..models.tokens import TokenCounter
from ..ranking.embedder import Embedder
from ..ranking.features import Features
from ..tiers import Tier
from ..util.lru import Lru
from ..util.times import Time, to_unix
from .catalog import Catalog
from .gate import Gate
from .policy import Policy

# A correction made on a machine whose clock runs ahead by up to this much still holds at once.
MAX_SKEW_SECONDS = 60
_FEATURE_CACHE_BYTES = 16 << 20


class Core:
    def __init__(
        self,
        url: str | os.PathLike[str],
        *,
        embedder: Embedder | None,
        gate: Gate,
        tokens: TokenCounter,
        sources: dict[str, Tier],
        clock: Callable[[], Time],
        records_events: bool,
        cache_bytes: int,
    ) -> None:
        self.embedder = embedder
        self.gate = gate
        self.tokens = tokens
        self.sources = sources
        self.records_events = records_events
        self.catalog = Catalog(cache_bytes)
        self.features: Lru[tuple[str, str], Features] = Lru(_FEATURE_CACHE_BYTES)
        self.before_close: dict[str, Callable[[], None]] = {}  # other background writers, by name
        self._clock = clock
        self.db = db = Database(url)
        self.outbox = Outbox(lambda batch: append(db, batch))
        try:
            migrate(db)
            self.check_embedder(self.policy())
        except BaseException:
            db.close()
            raise

    def close(self) -> None:
        for finish in list(self.before_close.values()):
            finish()
        self.outbox.close()
        self.db.close()
        self.catalog.clear()

    def now(self, stamp: float = 0.0) -> float:
        """The clock, or the last writer's `stamp` if that is a little ahead of it."""
        now = to_unix("the clock's time", self._clock())
        return stamp if now < stamp <= now + MAX_SKEW_SECONDS else now

    def policy(self) -> Policy:
        with self.db.read() as conn:
            return self.catalog.heads(conn, ())[1]

    def check_embedder(self, policy: Policy) -> None:
        """Any store can be read by words alone, but vectors from two embedders do not compare."""
        if self.embedder and policy.embedder not in (None, self.embedder.identity):
            raise StoreError(
                f"{self.db.name} was indexed with {policy.embedder}, but is opened with "
                f"{self.embedder.identity}. Open it with the same embedder, or run `troth reindex`."
            )
