"""Tells LangChain's callbacks, and the tool call that is under way, what a read served."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from langchain_core.callbacks import adispatch_custom_event, dispatch_custom_event

from ..memory.retrieval import Retrieval

EVENT_NAME = "troth_ledger"

_watched: ContextVar[list[Retrieval] | None] = ContextVar("troth_reads", default=None)


@contextmanager
def watching_reads() -> Iterator[list[Retrieval]]:
    """Collect the reads made inside, on whichever thread LangChain runs them."""
    reads: list[Retrieval] = []
    token = _watched.set(reads)
    try:
        yield reads
    finally:
        _watched.reset(token)


def note_read(retrieval: Retrieval) -> None:
    if retrieval and (reads := _watched.get()) is not None:
        reads.append(retrieval)


def announce(retrievals: Iterable[Retrieval]) -> None:
    for retrieval in filter(None, retrievals):
        note_read(retrieval)
        with suppress(RuntimeError):  # outside any run, where nobody listens
            dispatch_custom_event(EVENT_NAME, retrieval.events)


async def aannounce(retrievals: Iterable[Retrieval]) -> None:
    for retrieval in filter(None, retrievals):
        note_read(retrieval)
        with suppress(RuntimeError):
            await adispatch_custom_event(EVENT_NAME, retrieval.events)
