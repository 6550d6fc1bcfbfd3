"""Registers `troth route`."""

import typer

from ..route import route


def register(app: typer.Typer) -> None:
    app.command()(route)
