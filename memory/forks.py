"""Lets objects that hold locks, threads or connections start afresh in a forked child."""

import os
import weakref
from typing import Protocol


class Forkable(Protocol):
    def _after_fork(self) -> None: ...


_watched: "weakref.WeakSet[Forkable]" = weakref.WeakSet()


def reset_in_child(owner: Forkable) -> None:
    """Call `owner._after_fork()` in every child that is forked while it lives."""
    _watched.add(owner)


def _reset_all() -> None:
    for owner in list(_watched):
        owner._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
