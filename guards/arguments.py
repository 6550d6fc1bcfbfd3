"""Checks that the guards share."""

import math
from numbers import Real

from ..memory.errors import InputError
from ..memory.limits import check_count
from ..memory.state.core import Core
from ..memory.store import check_memory

MAX_COUNT = 10**15  # sums of these still fit the databases' 64-bit integers


def core_of(memory: object) -> Core:
    return check_memory(memory)._core


def check_positive(name: str, value: object) -> int:
    if isinstance(value, int) and value < 1:
        raise InputError(f"{name} must be a whole number of 1 or more, not {value!r}")
    return check_count(name, value, most=MAX_COUNT)


def check_amount(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} must be a number of 0 or more, not {value!r:.80}")
    return float(value)
