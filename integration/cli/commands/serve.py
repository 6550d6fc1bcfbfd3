"""`troth serve`: the ledger's API and the operator's console."""

from typing import Annotated

import typer

from ....memory import TrothError
from ..options import StoreOptions, grouped

Host = Annotated[str, typer.Option("--host", help="The address to listen on.")]
Port = Annotated[int, typer.Option("--port", "-p", min=0, max=65535, help="The port; 0 takes any free one.")]


def register(app: typer.Typer) -> None:
    app.command()(serve)


@grouped
def serve(store: StoreOptions, host: Host = "127.0.0.1", port: Port = 7373) -> None:
    """Serve the ledger's API and the console, behind TROTH_ADMIN_TOKEN or a token made for this run."""
    try:
        from ... import server
    except ModuleNotFoundError as error:
        raise TrothError(f"`troth serve` needs {error.name}: install Troth with its `server` extra") from None

    with store.open(ranks=True) as memory:
        server.serve(memory, host=host, port=port)
