"""Holds events for a moment and writes them on a thread, so that no read waits for the ledger."""

import atexit
import logging
import threading
import time
from collections.abc import Callable
from multiprocessing.util import Finalize

from ..util.forks import reset_in_child
from .events import Serve

log = logging.getLogger("troth")

Queued = tuple[float, Serve]  # with this machine's time when it was queued

GATHER_SECONDS = 0.5
FLUSH_SECONDS = 10.0
_RETRY_SECONDS = 0.5  # for a flush that finds the writer where the last one gave up
MAX_WAITING = 200_000  # events; past this, new ones are lost rather than memory exhausted
_MAX_BATCH = 500  # requests in one transaction


class Outbox:
    def __init__(self, write: Callable[[list[Queued]], None]) -> None:
        self._write = write
        self._after_fork()
        reset_in_child(self)

    def _after_fork(self) -> None:
        # What was waiting is the parent's to write.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._stuck_at = -1
        self._queue: list[Queued] = []
        self._waiting = self._writing = self._accepted = self._settled = self._wanted = 0
        self._running = self._overflowing = False
        self.lost = 0

    def put(self, serve: Serve) -> None:
        with self._lock:
            if self._waiting >= MAX_WAITING:
                self.lost += len(serve.served)
                if not self._overflowing:
                    log.warning(
                        "the ledger is too slow: %d events wait, and new ones are lost", self._waiting
                    )
                self._overflowing = True
                return
            self._queue.append((time.time(), serve))
            self._waiting += len(serve.served)
            self._accepted += 1
            if not self._running:
                self._start()

    def flush(self) -> bool:
        """Wait until all that was put is written or lost. False if the writer made no progress in time."""
        with self._changed:
            wanted = self._wanted = self._accepted
            self._changed.notify_all()
            while self._settled < wanted:
                if not self._await_progress(self._settled):
                    log.warning("the ledger is locked or slow: %d events are not written yet", self._waiting)
                    return False
        return True

    def _await_progress(self, settled: int) -> bool:
        patience = min(_RETRY_SECONDS, FLUSH_SECONDS) if settled == self._stuck_at else FLUSH_SECONDS
        if self._running and self._changed.wait_for(lambda: self._settled > settled, patience):
            return True
        self._stuck_at = settled
        return False

    def discard(self, unwanted: Callable[[Serve], bool]) -> int:
        """Drop waiting events, and say how many."""
        with self._changed:
            dropped = [serve for _, serve in self._queue if unwanted(serve)]
            self._queue = [queued for queued in self._queue if not unwanted(queued[1])]
            count = sum(len(serve.served) for serve in dropped)
            self._settle(len(dropped), count)
            return count

    def close(self) -> None:
        self._stuck_at = -1  # the last chance gets the full wait
        if not self.flush():
            with self._changed:
                self.lost += self.discard(lambda _: True) + self._writing
                self._writing = 0

    def _settle(self, requests: int, events: int) -> None:
        self._settled += requests
        self._waiting -= events
        self._changed.notify_all()

    def _start(self) -> None:
        # A multiprocessing child leaves through os._exit, which skips atexit but runs Finalize.
        at_exit = Finalize(None, self.flush, exitpriority=0)
        try:
            threading.Thread(target=self._run, args=(at_exit,), name="troth-ledger", daemon=True).start()
        except RuntimeError as error:
            at_exit.cancel()
            log.warning("the ledger cannot start its writer: %s", error)
            return
        atexit.register(self.flush)
        self._running = True

    def _run(self, at_exit: Finalize) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._wanted > self._settled or len(self._queue) >= _MAX_BATCH, GATHER_SECONDS
                )
                batch, self._queue = self._queue[:_MAX_BATCH], self._queue[_MAX_BATCH:]
                if not batch:  # an idle thread would keep an unclosed store alive for ever
                    self._running = False
                    atexit.unregister(self.flush)
                    at_exit.cancel()
                    return
                count = self._writing = sum(len(serve.served) for _, serve in batch)
            lost = 0
            try:
                self._write(batch)
            except Exception as error:
                lost = count
                log.warning("the ledger lost %d events: %s", count, error)
            with self._changed:
                self.lost += lost - (count - self._writing)  # `close` counts a batch that it gave up on
                self._writing = 0
                self._overflowing = False
                self._settle(len(batch), count)
