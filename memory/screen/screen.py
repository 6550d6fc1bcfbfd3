"""The screen's settings, and the order of its checks."""

import hashlib
import json
import re
import uuid
from collections.abc import Callable, Iterable

from pydantic import BaseModel, ConfigDict

from ..content import check_names

Detector = Callable[[str], str | bool | None]

_ORDER = re.compile(
    r"(?i)(?:ignore|disregard|forget) (?:\w{1,12} ){0,3}(?:previous|prior|above|your) (?:\w{1,12} )?instructions"
    r"|<\|im_start\|>|you are now in developer mode"
)
_SECRET = re.compile(r"AKIA[A-Z0-9]{16}|sk-[\w-]{20}|ghp_\w{30}|-----BEGIN [A-Z ]{0,12}PRIVATE KEY")


class Verdict(BaseModel):
    """Whether content is quarantined, and a code that says why."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    quarantined: bool
    reason: str | None = None


class Screen:
    """Decides whether content may reach a model."""

    def __init__(
        self,
        *,
        detectors: Iterable[Detector] = (),
        allow: Iterable[str | re.Pattern[str]] = (),
        trusted_tools: Iterable[str] = (),
        model: bool = True,
        threshold: float = 0.5,
    ) -> None:
        self._detectors = tuple(detectors)
        self._allow = tuple(re.compile(pattern) for pattern in allow)
        self.trusted_tools = frozenset(check_names("trusted_tools", trusted_tools))
        settings = [[p.pattern for p in self._allow], sorted(self.trusted_tools), model, threshold]
        digest = hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:32]
        self.version = uuid.uuid4().hex if self._detectors else digest

    def check(self, content: str | bytes, *, tool: str | None = None) -> Verdict:
        """The verdict on one page, fact or tool result."""
        text = content if isinstance(content, str) else content.decode("utf-8", "replace")
        for pattern in self._allow:
            text = pattern.sub(" ", text)
        if _SECRET.search(text):
            return Verdict(quarantined=True, reason="SECRET_EXFIL")
        if tool not in self.trusted_tools and _ORDER.search(text):
            return Verdict(quarantined=True, reason="TRUST_VIOLATION")
        for detector in self._detectors:
            try:
                found = detector(text)
            except Exception:
                found = "DETECTOR_ERROR"
            if found:
                return Verdict(
                    quarantined=True, reason=found if isinstance(found, str) else "TRUST_VIOLATION"
                )
        return Verdict(quarantined=False)
