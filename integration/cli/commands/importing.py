"""The command that imports a transcript, facts, an image or an archive."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from ....memory import InputError
from ....memory.archive import Archive, is_archive, restore
from ....memory.db.engines import IN_MEMORY
from ....memory.entry import Entry
from ....memory.image import store_image
from ....memory.image.format import CAS, MANIFEST, read_image
from ....memory.state.core import Core
from ....memory.state.gate import sealed_descriptor
from ....memory.state.intake import Progress
from ....memory.util.content import digest_of, to_text
from ....memory.util.times import to_datetime
from ....memory.writes.backfill import import_facts
from ....memory.writes.recording import import_transcripts
from ....memory.writes.rehearsal import rehearsal
from ...readers.contents import Contents, Kind, Settings, read_contents
from ...readers.dates import DateOrder, Dates, to_zone
from ...readers.destination import Destination
from ...readers.document import Document, read_document
from .. import output
from ..options import Json, StoreOptions, WallOptions, grouped

_SHOWN_SEALED = 20
_SHOWN_CHARACTERS = 100

Column = Annotated[str | None, typer.Option(metavar="NAME", help="Short for the same with --column.")]


class Job(NamedTuple):
    """A file that has been read and checked, and is ready to store."""

    format: str
    contents: Sequence[bytes]  # of each fact or page
    store: Callable[[Core, Progress], Sequence[Entry]]  # returns what is new


def register(app: typer.Typer) -> None:
    app.command("import")(import_file)


@grouped
def import_file(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A file, an image's folder, or - for stdin.")],
    store: StoreOptions,
    wall: WallOptions,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would be stored.")] = False,
    kind: Annotated[
        Kind | None, typer.Option("--format", help="What the file holds, if not detected.")
    ] = None,
    session: Annotated[
        str | None, typer.Option(metavar="ID", help="The id for a file's one session.")
    ] = None,
    source: Annotated[str | None, typer.Option(help="The source of facts that name none.")] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="PART=NAME", help="Name a column, as in text=Note. Can be repeated."),
    ] = None,
    text_column: Column = None,
    user_column: Column = None,
    source_column: Column = None,
    field_column: Column = None,
    at_column: Annotated[
        str | None,
        typer.Option("--at-column", "--date-column", metavar="NAME", help="Short for --column at=NAME."),
    ] = None,
    date_order: Annotated[DateOrder | None, typer.Option(help="How to read a date like 01/02/2026.")] = None,
    timezone: Annotated[str, typer.Option(metavar="ZONE", help="The zone of times that have none.")] = "UTC",
    encoding: Annotated[str | None, typer.Option(help="The file's encoding, if not detected.")] = None,
    as_json: Json = False,
) -> None:
    """Import transcripts, facts, an image or a user's export. All is stored, or nothing."""
    short = {"text": text_column, "user": user_column, "source": source_column, "field": field_column}
    columns = {part: name for part, name in (short | {"at": at_column}).items() if name is not None}
    columns |= dict(map(_part_and_name, column or ()))
    destination = Destination(wall.reader() if wall.given else None, wall.agent)
    settings = Settings(destination, kind, session, source, columns, Dates(date_order, to_zone(timezone)))
    job = _read(file, wall, settings, encoding)
    with (
        _opened(store, dry_run) as core,
        output.progress("Checking" if dry_run else "Importing", len(job.contents)) as advance,
    ):
        added = job.store(core, advance)
    _report(job, added, dry_run, as_json)


def _part_and_name(given: str) -> tuple[str, str]:
    part, _, name = given.partition("=")
    if not name.strip():
        raise InputError(f"--column takes PART=NAME, such as text=Note, not {given!r:.80}")
    return part.strip().lower(), name


def _read(file: str, wall: WallOptions, settings: Settings, encoding: str | None) -> Job:
    path = Path(file).expanduser()
    if path.name in (MANIFEST, CAS) and all(path.with_name(name).is_file() for name in (MANIFEST, CAS)):
        path = path.parent
    if file and path.is_dir():
        reader, image = wall.reader(), read_image(path)
        pages = [image.blobs[page.digest] for page in image.manifest.pages or ()]
        return Job(
            "image", pages, lambda core, hear: store_image(core, reader, image, settings.session, hear)[1]
        )
    document = read_document(file, encoding)
    if is_archive(document.text):
        return _archive_job(document, wall, settings)
    contents = read_contents(document, settings)
    _note_other_walls(contents, wall)
    if contents.kind is Kind.FACTS:
        texts = [fact.draft.data for fact in contents.facts]
        return Job(contents.kind, texts, lambda core, hear: import_facts(core, contents.facts, hear))
    texts = [message.data for one in contents.transcripts for message in one.messages]
    return Job(contents.kind, texts, lambda core, hear: import_transcripts(core, contents.transcripts, hear))


def _archive_job(document: Document, wall: WallOptions, settings: Settings) -> Job:
    if replace(wall, user=None).given or wall.agent is not None or settings.session is not None:
        raise InputError(f"{document.name} is a user's export, which is restored whole; only --user applies")
    archive = Archive.read(document.name, document.text.split("\n"))
    texts = [held.data for held in archive.entries.values()]
    return Job("archive", texts, lambda core, hear: restore(core, archive, wall.user, hear).added)


def _note_other_walls(contents: Contents, wall: WallOptions) -> None:
    walls = {one.reader.own for one in contents.facts} | {one.reader.own for one in contents.transcripts}
    if wall.given and (others := walls - {wall.reader().own}):
        output.note(
            f"note: what names its own user or agent goes there and not to {wall.reader().own}: "
            f"{output.count(len(others), 'wall')}, such as {min(others)}"
        )


@contextmanager
def _opened(store: StoreOptions, dry_run: bool) -> Iterator[Core]:
    if not dry_run:
        with store.open(create=True, ranks=True) as memory:
            yield memory._core
        return
    trial = store if store.exists() else replace(store, db=IN_MEMORY)
    with trial.open(create=True) as memory, rehearsal(memory._core) as core:
        yield core


def _report(job: Job, added: Sequence[Entry], dry_run: bool, as_json: bool) -> None:
    pages, sealed = [e for e in added if e.is_page], [e for e in added if e.sealed is not None]
    sessions, walls = len({(e.namespace, e.session) for e in pages}), sorted({e.namespace for e in added})
    counts, skipped = {"facts": len(added) - len(pages), "pages": len(pages)}, len(job.contents) - len(added)
    texts = {digest_of(data): data for data in job.contents} if dry_run else {}
    if as_json:
        output.print_json(
            {"format": job.format, "dry_run": dry_run, **counts, "sessions": sessions, "sealed": len(sealed)}
            | {"skipped": skipped, "walls": walls, "quarantine": [_place(e, dry_run) for e in sealed]}
            | ({"would_store": [_preview(entry, texts) for entry in added]} if dry_run else {})
        )
        return
    if dry_run and added:
        rows = ((e.namespace, _spot(e), e.tier, to_datetime(e.at), _short(_text(e, texts))) for e in added)
        output.table(("wall", "field or page", "tier", "at", "text"), rows)
    where = f" in {output.count(sessions, 'session')}" if pages else ""
    where += f" for {walls[0] if len(walls) == 1 else output.count(len(walls), 'wall')}" if walls else ""
    what = output.counts(counts) if added else "nothing new"
    verb = "Would store" if dry_run else "Stored"
    output.line(f"{verb} {what}{where}: {len(sealed):,} sealed, {skipped:,} there already.")
    if not dry_run:
        for entry in sealed[:_SHOWN_SEALED]:
            output.line(f"  sealed: {entry.id}  {entry.namespace}  {_spot(entry) or '-'}  {entry.sealed}")
        if len(sealed) > _SHOWN_SEALED:
            output.line(f"  and {len(sealed) - _SHOWN_SEALED:,} more")


def _spot(entry: Entry) -> str | None:
    return f"{entry.session}:{entry.step} {entry.source}" if entry.is_page else entry.field


def _text(entry: Entry, texts: dict[str, bytes]) -> str:
    if entry.sealed is not None:
        return sealed_descriptor(entry.sealed, entry.size)
    return to_text(texts[entry.digest]) if entry.forgotten is None else "[forgotten]"


def _short(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."


def _place(entry: Entry, dry_run: bool) -> dict[str, object]:
    named = {name: getattr(entry, name) for name in ("namespace", "field", "session", "step", "digest")}
    return {"id": None if dry_run else entry.id, **named, "reason": entry.sealed}


def _preview(entry: Entry, texts: dict[str, bytes]) -> dict[str, object]:
    names = ("namespace", "tier", "source", "field", "importance", "session", "step", "name", "ref", "sealed")
    return {name: getattr(entry, name) for name in names} | {
        "at": to_datetime(entry.at),
        "valid_until": None if entry.valid_until is None else to_datetime(entry.valid_until),
        "locked": entry.details.locked,
        "metadata": entry.load_metadata(),
        "text": _text(entry, texts),
    }
