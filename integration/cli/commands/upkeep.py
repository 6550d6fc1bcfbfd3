"""Commands that look after a whole store."""

from typing import Annotated

import typer

from ....memory.db.copy import copy_store, count_rows
from ....memory.ranking.embedder import WORDS_ONLY, Embedder
from ....memory.upkeep.reindex import count_indexed
from ....memory.upkeep.reindex import reindex as reindex_store
from ....memory.upkeep.verify import verify as verify_store
from .. import output
from ..options import Json, StoreOptions, grouped


def register(app: typer.Typer) -> None:
    for command in (verify, reindex, copy):
        app.command()(command)


@grouped
def verify(store: StoreOptions, as_json: Json = False) -> None:
    """Check every digest in the store. Entries, blobs and sessions must agree too."""
    with store.open() as memory, output.progress("Checking blobs") as advance:
        found = verify_store(memory._core, advance)
    if as_json:
        output.print_json(found)
    elif found.ok:
        sizes = {"wall": found.walls, "fact": found.facts, "page": found.pages, "blob": found.blobs}
        output.line(f"ok: {', '.join(output.count(number, noun) for noun, number in sizes.items())}")
    else:
        output.table(("wall", "where", "problem"), ((p.namespace, p.target, p.cause) for p in found.problems))
    if not found.ok:
        output.note(f"error: the store is damaged: {output.count(len(found.problems), 'problem')}")
        raise typer.Exit(1)


@grouped
def reindex(store: StoreOptions, as_json: Json = False) -> None:
    """Index every fact and page again. It uses the default model, --embeddings or --words-only."""
    embeddings = store.chosen_embeddings()
    embedder = None if embeddings is None else Embedder(embeddings)
    with store.open() as memory, output.progress("Indexing", count_indexed(memory._core)) as advance:
        count = reindex_store(memory._core, embedder, advance)
    name = embedder.identity if embedder else WORDS_ONLY
    text = f"Indexed {output.count(count, 'memory', 'memories')} with {name}."
    output.report({"indexed": count, "embedder": name}, text, as_json)


@grouped
def copy(
    to: Annotated[
        str, typer.Option(metavar="URL", help="A new or empty store: a postgresql:// URL or a path.")
    ],
    store: StoreOptions,
    as_json: Json = False,
) -> None:
    """Copy the store, whole, to another database."""
    with store.open() as memory, output.progress("Copying rows", count_rows(memory._core.db)) as advance:
        counts = copy_store(memory._core.db, to, advance)
    memories, events = output.count(counts["entries"], "memory", "memories"), counts["events"]
    output.report(counts, f"Copied the store, with {memories} and {output.count(events, 'event')}.", as_json)
