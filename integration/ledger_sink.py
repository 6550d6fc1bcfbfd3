"""An application's own sink, kept from failing or holding up a read."""

import asyncio
import atexit
import contextvars
import inspect
import logging
import threading
from collections import deque
from collections.abc import Callable

from ..memory.ledger.events import LedgerEvent
from ..memory.ledger.outbox import FLUSH_SECONDS, MAX_WAITING
from ..memory.util.forks import reset_in_child

log = logging.getLogger("troth")

Sink = Callable[[list[LedgerEvent]], object]

PATIENCE_SECONDS = 0.2


class GuardedSink:
    """Calls a sink on a thread. A quick one is waited for, so it has the events after the read."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._after_fork()
        reset_in_child(self)

    def _after_fork(self) -> None:
        self._changed = threading.Condition()
        self._queue: deque[tuple[contextvars.Context, list[LedgerEvent]]] = deque()
        self._accepted = self._settled = self.lost = 0
        self._running = self._slow = False

    def append(self, events: list[LedgerEvent]) -> None:
        with self._changed:
            if self._accepted - self._settled >= MAX_WAITING:
                self._lose(events, "the sink is too slow")
                return
            if not self._running:
                threading.Thread(target=self._run, name="troth-sink", daemon=True).start()
                atexit.register(self.flush)
                self._running = True
            self._queue.append((contextvars.copy_context(), events))
            self._accepted += len(events)
            if not self._slow and not self.flush(PATIENCE_SECONDS):
                self._slow = True
                log.warning("the ledger's sink is slow; reads no longer wait for it")

    def flush(self, seconds: float = FLUSH_SECONDS) -> bool:
        with self._changed:
            wanted = self._accepted
            return self._changed.wait_for(lambda: self._settled >= wanted, seconds)

    def _lose(self, events: list[LedgerEvent], why: object) -> None:
        with self._changed:
            self.lost += len(events)
        log.warning("the ledger's sink lost %d events: %s", len(events), why)

    def _run(self) -> None:
        while True:
            with self._changed:
                if not self._queue:
                    self._running = False
                    atexit.unregister(self.flush)
                    return
                context, events = self._queue.popleft()
            try:
                if inspect.iscoroutine(pending := context.run(self._sink, list(events))):
                    context.run(asyncio.run, pending)
            except Exception as error:
                self._lose(events, error)
            with self._changed:
                self._settled += len(events)
                self._changed.notify_all()
