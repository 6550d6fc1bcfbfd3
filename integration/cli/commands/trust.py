"""Commands that decide what may be served."""

from typing import Annotated

import typer

from .. import output
from ..options import Json, Reason, StoreOptions, WallOptions, grouped
from ..showing import show_clearance


def register(app: typer.Typer) -> None:
    for command in (clear, allow, revoke, trail):
        app.command()(command)


@grouped
def clear(
    memory_id: Annotated[str, typer.Argument(metavar="ID")],
    store: StoreOptions,
    wall: WallOptions,
    as_json: Json = False,
) -> None:
    """Clear a sealed fact or page. It is released only if it now passes the screen."""
    with store.open(ranks=True) as memory:
        clearance = wall.scope(memory, operator=True).clear(memory_id)
    show_clearance(clearance, as_json)


@grouped
def allow(
    digest: Annotated[str, typer.Argument(metavar="DIGEST", help="The SHA-256 of the text, in hex.")],
    reason: Reason,
    store: StoreOptions,
    as_json: Json = False,
) -> None:
    """Mark a flagged text as a false alarm, store-wide."""
    with store.open(ranks=True) as memory:
        memory.allow(digest, reason=reason)
    output.report({"allowed": digest}, f"Allowed {digest}. A sealed copy also needs `troth clear`.", as_json)


@grouped
def revoke(
    witness: Annotated[str, typer.Argument(metavar="WITNESS")],
    store: StoreOptions,
    reason: Annotated[str | None, typer.Option(help="Why. It is kept in the audit trail.")] = None,
    as_json: Json = False,
) -> None:
    """Stop serving all that stands under a witness. It holds in every wall, now and later."""
    with store.open() as memory:
        memory.revoke(witness, reason=reason)
    output.report({"revoked": witness}, f"Revoked {witness}.", as_json)


@grouped
def trail(store: StoreOptions, wall: WallOptions, as_json: Json = False) -> None:
    """Show a wall's audit trail. With no wall, show the store's allowances and revocations."""
    with store.open() as memory:
        actions = wall.scope(memory, operator=True).trail() if wall.given else memory.trail()
    if as_json:
        output.print_json(actions)
    else:
        rows = ((action.at, action.action, action.target, action.reason) for action in actions)
        output.table(("at", "action", "target", "reason"), rows, empty="The trail is empty.")
