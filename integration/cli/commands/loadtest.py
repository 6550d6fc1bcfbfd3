"""`troth loadtest`: the store and the guards under many users."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from ....memory import InputError
from ...loadtest.plan import RATE, Plan
from ...loadtest.population import FACTS, HEAVY_MEMORIES, PAGES
from .. import output
from ..options import Db, Json, WordsOnly

_MOST_USERS = 10_000_000
_DEFAULT_WORKERS = max(2, min(4, os.cpu_count() or 2))

Users = Annotated[str, typer.Option("--users", metavar="N,N,...", help="The sizes to measure.")]
Workers = Annotated[int, typer.Option("--workers", min=1, max=60, help="How many processes.")]
Rate = Annotated[int, typer.Option("--rate", min=1, help="The rate limit, in jobs a minute.")]
Heavy = Annotated[
    int, typer.Option("--heavy-memories", min=FACTS + PAGES, help="Facts and pages of each heavy user.")
]
Out = Annotated[Path, typer.Option("--out", metavar="FOLDER", help="Takes loadtest.md, .json and .html.")]
Html = Annotated[
    Path | None, typer.Option("--html", metavar="FILE", help="Write only the page, to this file.")
]


def register(app: typer.Typer) -> None:
    app.command()(loadtest)


def loadtest(
    users: Users = "10,100,1000,10000",
    db: Db = None,
    workers: Workers = _DEFAULT_WORKERS,
    rate: Rate = RATE,
    heavy_memories: Heavy = HEAVY_MEMORIES,
    out: Out = Path("troth-loadtest"),
    html: Html = None,
    words_only: WordsOnly = False,
    as_json: Json = False,
) -> None:
    """Measure queueing, contention and cost for many users, in a scratch store.

    --db only says where: a scratch file beside it, or a scratch schema in it. Its data is never touched.
    """
    from ...loadtest import driver, page, tables

    plan = Plan(_sizes(users), workers, rate, heavy_memories, words_only)
    paths = {"html": html} if html else {kind: out / f"loadtest.{kind}" for kind in ("md", "json", "html")}
    for path in paths.values():
        _check_writable(path)
    with _exit_on_termination():
        report = driver.run(plan, db, output.progress)
    texts = {
        "md": tables.markdown(report),
        "json": report.model_dump_json(indent=2),
        "html": page.render(report),
    }
    if as_json:
        output.print_json(report)
    else:
        output.block(texts["md"])
    for kind, path in paths.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(texts[kind] + "\n", "utf-8")
    output.note(f"Wrote {', '.join(map(str, paths.values()))}")
    if not report.sound:
        output.note("error: the load test had errors or lost writes")
        raise typer.Exit(1)


def _sizes(given: str) -> tuple[int, ...]:
    try:
        sizes = sorted({int(part) for part in given.replace(",", " ").split()})
    except ValueError:
        sizes = []
    if not sizes or sizes[0] < 1 or sizes[-1] > _MOST_USERS:
        raise InputError(
            f"--users is {given!r:.80}; give whole numbers from 1 to {_MOST_USERS}, such as 10,100,1000"
        )
    return tuple(sizes)


def _check_writable(path: Path) -> None:
    """Before the run, so that minutes of it are not lost."""
    nearest = next(one for one in (path, *path.absolute().parents) if one.exists())
    if nearest.is_dir() == (nearest is path) or not os.access(nearest, os.W_OK):
        raise InputError(f"cannot write {path}; choose another place with --out or --html")


@contextmanager
def _exit_on_termination() -> Iterator[None]:
    """SIGTERM would otherwise leave the scratch store behind."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
