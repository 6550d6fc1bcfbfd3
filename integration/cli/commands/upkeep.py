"""Commands that look after a whole store."""

import typer

from ....memory.verify import verify as verify_store
from .. import output
from ..options import Json, StoreOptions, grouped


def register(app: typer.Typer) -> None:
    app.command()(verify)


@grouped
def verify(store: StoreOptions, as_json: Json = False) -> None:
    """Check every digest, and that entries, blobs and sessions agree."""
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
