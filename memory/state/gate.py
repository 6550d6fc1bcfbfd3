"""The store's use of the screen: what is shown to it, and which verdicts are remembered."""

from collections.abc import Set

from ..entry import Entry
from ..errors import InputError, ModelError, TrothError
from ..screen import Screen
from ..util.content import as_written, digest_of, to_bytes
from ..util.lru import Lru
from ..walls import is_doctrine

DEFAULT_REASON = "TRUST_VIOLATION"
_CACHED_VERDICTS = 20_000
_HARMLESS_LABEL = 16  # characters; too few to carry an order or a key


def sealed_descriptor(reason: str, size: int) -> str:
    return f"[sealed: {reason}, {size} bytes]"


def is_screened(namespace: str, *, page: bool) -> bool:
    """Doctrine's facts are the application's own text."""
    return page or not is_doctrine(namespace)


class Gate:
    def __init__(self, screen: Screen) -> None:
        if not callable(getattr(screen, "check", None)):
            raise InputError(f"screen must be a Screen, not {type(screen).__name__}")
        self._screen = screen
        # A subclass inherits a version that says nothing about its own rules.
        self.version = screen.version if type(screen) is Screen else None
        self._verdicts: Lru[tuple[str, str | None], str] = Lru(_CACHED_VERDICTS)

    def flags(
        self, data: bytes, digest: str, *, tool: str | None = None, label: str | None = None
    ) -> str | None:
        """Why the screen flags these bytes, or the field or name that is shown beside them."""
        trusted = tool if tool in getattr(self._screen, "trusted_tools", ()) else None
        reason = self._check(data, digest, trusted)
        if reason is None and label and len(label) > _HARMLESS_LABEL:
            shown = to_bytes(label.replace("_", " "))
            return self._check(shown, digest_of(shown), None)
        return reason

    def refuses(self, entry: Entry, data: bytes, allowed: Set[str]) -> str | None:
        """Why the current screen would seal a stored entry."""
        if entry.digest in allowed or not self.must_check(entry):
            return None
        tool = entry.name if entry.is_page and entry.source == "tool" else None
        return self.flags(data, entry.digest, tool=tool, label=entry.name or entry.field)

    def must_check(self, entry: Entry) -> bool:
        passed = self.version is not None and entry.screened == self.version
        return not passed and is_screened(entry.namespace, page=entry.is_page)

    def _check(self, data: bytes, digest: str, tool: str | None) -> str | None:
        reason = self._verdicts.get((digest, tool))
        if reason is None:
            check = self._screen.check
            try:
                verdict = check(as_written(data)) if tool is None else check(as_written(data), tool=tool)
            except TrothError:
                raise
            except Exception as error:  # its message could quote the text
                raise ModelError(f"the screen failed with {type(error).__name__}") from None
            reason = str(verdict.reason or DEFAULT_REASON) if verdict.quarantined else ""
            if self.version is not None:
                self._verdicts.put((digest, tool), reason)
        return reason or None
