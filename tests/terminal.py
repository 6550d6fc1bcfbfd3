"""Runs the `troth` command in this process."""

import io
import json
import os
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from typing import NamedTuple
from unittest import mock

import pytest
from typer.main import get_command

from troth.integration.cli.app import build_app
from troth.memory import Memory, Screen


@cache
def _command():
    """Typer's own test runner would build this again for each call."""
    return get_command(build_app())


class Ran(NamedTuple):
    status: int
    out: str
    err: str


class Troth:
    """The command on one store. It ranks by words alone unless `model` is set, to keep tests quick."""

    def __init__(self, db, *, model=False):
        self.db = str(db)
        self.env = {"TROTH_DB": self.db, "TROTH_WORDS_ONLY": "0" if model else "1"}

    def run(self, *args, stdin=None):
        with (
            mock.patch.dict(os.environ, self.env),
            mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO((stdin or "").encode()))),
            redirect_stdout(io.StringIO()) as out,
            redirect_stderr(io.StringIO()) as err,
            pytest.raises(SystemExit) as ended,
        ):
            _command().main(list(map(str, args)), "troth")
        return Ran(ended.value.code, out.getvalue(), err.getvalue())

    def __call__(self, *args, stdin=None):
        ran = self.run(*args, stdin=stdin)
        assert ran.status == 0, ran.err
        return ran.out

    def json(self, *args, stdin=None):
        return json.loads(self(*args, "--json", stdin=stdin))

    def fails(self, *args):
        """The one line of an error."""
        ran = self.run(*args)
        assert (ran.status, ran.out) == (1, "")
        [line] = ran.err.splitlines()
        assert line.startswith("error: ")
        return line


def plain_store(location, **settings):
    """A store that loads no model."""
    return Memory(location, embeddings=None, screen=Screen(model=False), **settings)


def write_lines(path, values):
    path.write_text("".join(json.dumps(value) + "\n" for value in values))
    return path
