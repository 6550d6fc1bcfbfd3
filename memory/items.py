"""Key-value items under paths, kept as facts: the value is the text, and the path and key are the field."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote

from sqlalchemy import select

from .db.columns import escape
from .db.schema import ITEM_PATH_CHARACTERS, ITEM_SOURCE, entries, is_item, item_path, walls
from .entry import Entry
from .errors import InputError, SealedError
from .ledger.events import EventKind
from .limits import check_nesting, load_json
from .ranking.scoring import Query, Ranking
from .reads.serving import Admission, Pick, Request, serve
from .records import Status
from .state.change import changing
from .state.core import Core
from .state.reading import read
from .state.view import View
from .util.content import check_name, to_text
from .walls import Reader
from .writes.drafts import Draft, draft_fact
from .writes.facts import add_fact, prepare_facts
from .writes.trust import hide

Path = tuple[str, ...]
Value = dict[str, Any]


class Found(NamedTuple):
    """An item that may be served. It holds no value: that comes only through `serve_items`."""

    wall: str
    id: str
    path: Path
    key: str
    created: float
    updated: float
    place: tuple[int, int]  # when its path was first written, and when its key was
    score: float | None = None
    similarity: float | None = None


def _quote(label: str) -> str:
    return check_name("a label or key", label).replace("%", "%25").replace("/", "%2F").replace("#", "%23")


def _prefix(path: Path) -> str:
    return "".join(f"{_quote(label)}/" for label in path)


def _field(path: Path, key: str) -> str:
    return f"{_prefix(path)}#{_quote(key)}"


def _parse(field: str) -> tuple[Path, str]:
    labels, _, key = field.partition("#")
    return tuple(map(unquote, labels.split("/")[:-1])), unquote(key)


def _value(text: str) -> Value:
    try:
        value = load_json("the item", text)
    except ValueError:
        value = None
    return value if isinstance(value, dict) else {"content": text}  # an operator's correction, in prose


def walls_under(core: Core, prefix: Path) -> list[str]:
    """The walls that may hold items under a path."""
    start = escape(_prefix(prefix))
    holders = select(entries.c.wall).where(is_item)
    if len(start) > ITEM_PATH_CHARACTERS:
        holders = holders.where(item_path == start[:ITEM_PATH_CHARACTERS])
    elif start:
        holders = holders.where(item_path >= start, item_path < f"{start[:-1]}0")  # "0" follows "/"
    with core.db.read() as conn:
        return sorted(conn.execute(select(walls.c.namespace).where(walls.c.id.in_(holders))).scalars())


def find_item(core: Core, wall: str, path: Path, key: str) -> Found | None:
    def work(view: View) -> Found | None:
        fact = view.standing.governor(f"={_field(path, key)}")
        return _found(view, fact, 0) if fact else None

    return read(core, Reader.alone(wall), work)


def find_items(
    core: Core,
    wall: str,
    prefix: Path,
    keep: Callable[[Value], bool] | None = None,
    query: Query | None = None,
) -> list[Found]:
    """One wall's items under a path, with a score for those that bear on `query`."""
    start = _prefix(prefix)

    def work(view: View) -> list[Found]:
        fields = {f.field: f for f in reversed(view.shelves[0].facts) if f.source == ITEM_SOURCE and f.field}
        firsts = {field: first.n for field, first in fields.items() if field.startswith(start)}
        paths: dict[Path, int] = {}
        for field, n in sorted(firsts.items(), key=lambda pair: pair[1]):
            paths.setdefault(_parse(field)[0], n)
        facts = [fact for field in firsts if (fact := view.standing.governor(f"={field}"))]
        # Reading what the current screen has not passed seals it now, rather than after paging.
        unread = facts if keep else [fact for fact in facts if core.gate.must_check(fact)]
        refused = {fact for fact, data in view.contents(unread) if keep and not keep(_value(to_text(data)))}
        found = {
            fact: _found(view, fact, paths[_parse(fact.field or "")[0]])
            for fact in facts
            if fact not in refused and fact not in view.unfit
        }
        if query and found:
            core.check_embedder(view.policy)
            for match in Ranking(view.tables, query, view.as_of).best():
                if match.entry in found:
                    found[match.entry] = found[match.entry]._replace(
                        score=match.score, similarity=match.similarity
                    )
        return list(found.values())

    return read(core, Reader.alone(wall), work)


def _found(view: View, fact: Entry, path_place: int) -> Found:
    first = fact
    for earlier in reversed(view.standing.history(fact.slot)):
        if earlier.n < fact.n and earlier.admitted:
            if earlier.forgotten is not None:  # a delete; what came before it was another item
                break
            first = earlier
    path, key = _parse(fact.field or "")
    return Found(fact.namespace, fact.id, path, key, first.at, fact.confirmed, (path_place, first.n))


def serve_items(core: Core, found: Sequence[Found], kind: EventKind) -> list[tuple[Found, Value]]:
    """The values of those items that can still be served, with a ledger event for each."""
    by_wall: dict[str, list[Found]] = {}
    for item in found:
        by_wall.setdefault(item.wall, []).append(item)
    texts: dict[str, str] = {}
    for wall, items in by_wall.items():

        def choose(admission: Admission, items: list[Found] = items) -> Iterable[Pick]:
            standing = admission.view.standing
            admission.stratum(len(items))
            for item in items:
                if (fact := standing.find(item.id)) and standing.status(fact) is Status.LIVE:
                    admission.offer(Pick(fact, kind, item.score or 0.0, item.similarity))
            return admission.picks.values()

        texts |= {hit.id: hit.text for hit in serve(core, Request(Reader.owner(wall)), choose)}
    return [(item, _value(texts[item.id])) for item in found if item.id in texts]


def write_items(core: Core, writes: Mapping[tuple[str, Path, str], Mapping[str, Any] | None]) -> None:
    """Put values, or with None delete, in one transaction. If one is flagged, only that is kept, sealed."""
    puts = [
        (Reader.alone(wall), _draft(core, wall, _field(path, key), value))
        for (wall, path, key), value in writes.items()
        if value is not None
    ]
    deletes = [
        (Reader.alone(wall), _field(path, key))
        for (wall, path, key), value in writes.items()
        if value is None
    ]
    prepared = prepare_facts(core, puts)
    flagged = [index for index, one in enumerate(prepared) if one.sealed]
    with changing(core, (reader for reader, _ in [*puts, *deletes])) as change:
        added = [add_fact(change, *puts[index], prepared[index]) for index in flagged or range(len(puts))]
        for reader, field in () if flagged else deletes:
            standing = change.view(reader).standing
            for fact in standing.history(f"={field}"):
                if standing.status(fact) in (Status.LIVE, Status.OVERRULED):
                    hide(change, fact, "deleted from the store")
    if sealed := next((fact for fact in added if fact.sealed), None):
        raise SealedError(f"the screen flagged the value ({sealed.sealed}); it is kept sealed as {sealed.id}")


def _draft(core: Core, wall: str, field: str, value: Mapping[str, Any]) -> Draft:
    if not isinstance(value, Mapping):
        raise InputError(f"an item's value must be a dict, not {type(value).__name__}")
    check_nesting("the value", dict(value))
    try:
        text = json.dumps(dict(value), ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"an item's value must be plain JSON: {error}") from None
    return draft_fact({"text": text, "field": field, "source": ITEM_SOURCE}, wall, core.sources)
