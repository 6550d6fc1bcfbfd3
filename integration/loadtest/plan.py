"""What a load test is asked to do, and what its workers send back."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

from .population import HEAVY_MEMORIES

RATE = 600  # jobs a minute: the made-up provider's limit
MINUTE = 60.0


@dataclass(frozen=True)
class Plan:
    sizes: tuple[int, ...]
    workers: int
    rate: int = RATE
    heavy_memories: int = HEAVY_MEMORIES
    words_only: bool = False


@dataclass(frozen=True)
class Round:
    """One simulated minute."""

    size: int
    now: float
    began: float  # by the real clock, which the processes share


@dataclass
class Tally:
    """What some work did. Tallies add up."""

    counts: Counter[str] = field(default_factory=Counter)
    samples: dict[str, list[float]] = field(default_factory=dict)
    done: list[str] = field(default_factory=list)  # the users whose job was acknowledged
    images: list[str] = field(default_factory=list)  # the keys whose image was made
    errors: list[str] = field(default_factory=list)
    peak_bytes: int | None = None

    def note(self, name: str, value: float) -> None:
        self.samples.setdefault(name, []).append(value)

    def __iadd__(self, other: "Tally") -> Self:
        self.counts.update(other.counts)
        for name, values in other.samples.items():
            self.samples.setdefault(name, []).extend(values)
        self.done += other.done
        self.images += other.images
        self.errors += other.errors
        self.peak_bytes = max(self.peak_bytes or 0, other.peak_bytes or 0) or None
        return self
