"""Commands that serve memories. Each appends to the ledger."""

from typing import Annotated

import typer

from ....memory import Retrieval
from ...readers import to_time
from .. import output
from ..options import Json, StoreOptions, WallOptions, grouped
from ..showing import show_retrieval

K = Annotated[int, typer.Option("-k", "--k", "--limit", help="The most memories to serve.")]
MaxTokens = Annotated[int | None, typer.Option(help="The most tokens of rendered text.")]
Render = Annotated[bool, typer.Option("--render", help="Print the text that a model would be given.")]


def register(app: typer.Typer) -> None:
    for command in (search, wake_up, browse):
        app.command()(command)


@grouped
def search(
    query: Annotated[str, typer.Argument(metavar="QUERY")],
    store: StoreOptions,
    wall: WallOptions,
    k: K = 8,
    max_tokens: MaxTokens = None,
    as_of: Annotated[str | None, typer.Option(metavar="TIME", help="Show what held at this time.")] = None,
    tier: Annotated[list[str] | None, typer.Option(help="Serve only this tier. Can be repeated.")] = None,
    render: Render = False,
    as_json: Json = False,
) -> None:
    """Serve the memories that bear on a query. It counts as the user's read."""
    when = None if as_of is None else to_time("--as-of", as_of)
    with store.open(ranks=True) as memory:
        found = wall.scope(memory).search(query, k=k, max_tokens=max_tokens, as_of=when, tiers=tier or None)
    _show(found, render, as_json, "Nothing bears on that query.")


@grouped
def wake_up(
    store: StoreOptions,
    wall: WallOptions,
    k: K = 20,
    recent: Annotated[int, typer.Option(help="How many of the newest facts are sure of a place.")] = 5,
    max_tokens: MaxTokens = None,
    render: Render = False,
    as_json: Json = False,
) -> None:
    """Serve the facts that a conversation starts with. It counts as the user's read."""
    with store.open() as memory:
        found = wall.scope(memory).wake_up(k=k, recent=recent, max_tokens=max_tokens)
    _show(found, render, as_json, "There are no facts to serve.")


@grouped
def browse(
    store: StoreOptions,
    wall: WallOptions,
    limit: Annotated[int, typer.Option(help="The most memories to list.")] = 50,
    cursor: Annotated[str | None, typer.Option(help="Go on from where the last list ended.")] = None,
    as_json: Json = False,
) -> None:
    """List all that can be served, newest first, as the operator."""
    with store.open() as memory:
        found = wall.scope(memory, operator=True).browse(limit=limit, cursor=cursor)
    show_retrieval(found, as_json, empty="There is nothing to serve.")


def _show(found: Retrieval, render: bool, as_json: bool, empty: str) -> None:
    if render and found and not as_json:
        output.block(found.render())
    else:
        show_retrieval(found, as_json, empty=empty)
