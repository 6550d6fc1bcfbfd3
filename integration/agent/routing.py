"""Takes a thread's unread user messages through the router, and works out what the thread becomes."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from langchain_core.messages import AIMessage, BaseMessage

from ...guards.boundary import BoundaryCategory, BoundaryRouter, Decision
from ...guards.boundary.decision import gravest, urgency
from ...guards.boundary.followups import CONTEXT_MESSAGES
from ...guards.boundary.replies import GUIDANCE_TURNS
from ...memory.util.content import to_bytes
from ..chain_input import is_user, text_blocks
from .thread import TOO_LONG, cause, is_summary, is_too_long, marked, marks, text_of, withheld

log = logging.getLogger("troth.boundary")

TOO_LONG_REPLY = (
    "That message is too long for me to read: the limit is 1 MiB. Please send a shorter one. "
    "If you are in danger or need urgent help, call your local emergency number now."
)
_PASS = Decision(category=BoundaryCategory.ok)


class Boundary(TypedDict, total=False):
    """What a thread keeps between turns."""

    routed: dict[str, str]  # a fingerprint for each message's id, since an id can come back with other text
    guidance: int  # for how many more turns, this one included
    remember: bool  # of the turn under way
    decision: dict[str, Any]  # of the turn under way
    reply: str | None  # a fixed reply that is still to be sent
    reminded: float


@dataclass
class Reading:
    """One message that the router has not seen as it now stands."""

    message: BaseMessage
    previous: list[str]
    new: bool  # not answered yet; the rest is history that a caller sent
    opens_turn: bool
    text: str = ""  # the gravest of its texts
    decision: Decision = _PASS
    stand_in: str | None = None  # what takes its place, whatever the router says


class Routing:
    """Classifies locally when made. The caller then routes `gravest`, so judge and hook run once a turn."""

    def __init__(
        self, router: BoundaryRouter, messages: Sequence[BaseMessage], before: Boundary, *, starting: bool
    ) -> None:
        self._router = router
        self._before = before
        self._routed: dict[str, str] = {}
        self.readings = self._unread(messages, starting)
        self.new = [reading for reading in self.readings if reading.new]
        for reading in self.readings:
            self._classify(reading)
        routable = [reading for reading in reversed(self.new) if reading.stand_in is None]
        self.gravest = max(routable, key=lambda reading: urgency(reading.decision), default=None)

    def failure(self, error: Exception) -> Decision:
        log.error("the boundary router failed, so the message is stopped: %s", cause(error))
        return Decision(category=BoundaryCategory.crisis, reply=self._router.failure_reply, failed=True)

    def _unread(self, messages: Sequence[BaseMessage], starting: bool) -> list[Reading]:
        known = self._before.get("routed", {})
        answered = max((at for at, m in enumerate(messages) if isinstance(m, AIMessage)), default=-1)
        spoken: list[BaseMessage] = []
        readings = []
        for at, message in enumerate(messages):
            if _is_routed(message):
                key = str(message.id)
                self._routed[key] = _fingerprint(message)
                if known.get(key) != self._routed[key]:
                    # A text that changes in mid-turn was redacted by other middleware: it is not a new turn.
                    new = at > answered and (starting or key not in known)
                    previous = [text_of(m) for m in spoken[-CONTEXT_MESSAGES:]]
                    opens = (new or key not in known) and not (spoken and is_user(spoken[-1]))
                    readings.append(Reading(message, previous, new, opens))
                spoken.append(message)
            elif isinstance(message, AIMessage) and message.content and "reminded" not in marks(message):
                spoken.append(message)
        return readings

    def _classify(self, reading: Reading) -> None:
        whole = text_of(reading.message)
        if whole == TOO_LONG or is_too_long(whole):
            reading.stand_in = TOO_LONG
            return
        if whole == self._router.placeholder and not reading.new:
            reading.stand_in = whole
            return
        try:
            # Together, for a sentence cut across blocks; and each alone, so that no block dilutes another.
            blocks = text_blocks(reading.message)
            texts = list(dict.fromkeys([" ".join(blocks), *blocks]))
            reading.text = texts[0]
            if len(texts) > 1 or not reading.new or len(self.new) > 1:
                decided = [(self._router.classify(t, previous=reading.previous), t) for t in texts]
                reading.decision, reading.text = max(decided, key=lambda pair: urgency(pair[0]))
        except Exception as error:
            reading.decision = self.failure(error)
            reading.stand_in = self._router.placeholder

    def update(self) -> dict[str, Any]:
        """The thread's new state, once `gravest` has its decision."""
        state: Boundary = {**self._before, "routed": self._routed}
        changed, guidance = [], state.get("guidance", 0)
        for reading in self.readings:
            guidance = max(guidance - reading.opens_turn, 0)
            # What a judge said of an earlier message cannot be worked out again, so its mark counts.
            if reading.decision.needs_guidance or marks(reading.message).get("guidance"):
                guidance = GUIDANCE_TURNS + 1
            key = str(reading.message.id)
            if reading.decision.failed and not reading.new and reading.stand_in is None:
                del self._routed[key]  # this turn is stopped, and the next one tries again
            elif (after := self._after(reading)) is not reading.message:
                changed.append(after)
                self._routed[key] = _fingerprint(after)
        state["guidance"] = guidance

        unchecked = [r.decision for r in self.readings if r.decision.failed and r.stand_in is None]
        if decisions := [*(reading.decision for reading in self.new), *unchecked]:
            decision = gravest(decisions)
            too_long = any(reading.stand_in == TOO_LONG for reading in self.new)
            state["reply"] = decision.reply if decision.stopped else TOO_LONG_REPLY if too_long else None
            state["remember"] = not too_long and all(map(self._router.remembers, decisions))
            state["decision"] = {"category": decision.category.value, "concern": decision.concern}
            state["decision"] |= {"failed": True} if decision.failed else {}
        return {"troth_boundary": state} | ({"messages": changed} if changed else {})

    def _after(self, reading: Reading) -> BaseMessage:
        decision = reading.decision
        found = {"guidance": True} if decision.needs_guidance else {}
        if reading.stand_in or decision.withheld:
            stand_in = reading.stand_in or self._router.placeholder
            return withheld(reading.message, stand_in, remember=False, **found)
        if not self._router.remembers(decision):
            found["remember"] = False
        return marked(reading.message, **found) if found else reading.message


def _is_routed(message: BaseMessage) -> bool:
    """A tool may pass on the user's words, so only the screen's notice in their place is left out."""
    found = marks(message)
    return (
        is_user(message) and not is_summary(message) and not (found.get("from_tool") and found.get("fixed"))
    )


def _fingerprint(message: BaseMessage) -> str:
    content = message.content if isinstance(message.content, str) else repr(message.content)
    return hashlib.sha256(to_bytes(f"{bool(marks(message))}{content}")).hexdigest()[:16]
