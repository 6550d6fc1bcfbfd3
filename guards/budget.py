"""Tokens and money for each user and period."""

import inspect
import logging
from collections.abc import Callable
from datetime import datetime
from typing import Literal

from ..memory.errors import ExhaustedError, InputError
from ..memory.limits import check_count
from ..memory.records import Frozen
from ..memory.store import Memory
from ..memory.util.content import check_name
from ..memory.util.times import Duration, Time, to_datetime, to_unix
from ..memory.util.twins import async_twin
from .arguments import MAX_COUNT, check_amount, check_positive, core_of
from .periods import Period
from .prices import PriceList, Prices
from .spend import Counts, Spend, Usage

log = logging.getLogger("troth")

# A pace is taken over at least this share of the period, or any call in its first second would warn.
_SHORTEST_PACE = 0.1


class BudgetWarning(Frozen):
    """What `on_warn` is given, once for a user in a period."""

    user_id: str
    reason: Literal["threshold", "on_course"]
    unit: Literal["tokens", "cost"]
    used: float
    limit: float
    projected: float  # by the period's end, at the pace so far
    period_end: datetime


class Budget:
    """Counts what each user spends, in the store, so that every process sees the same total.

    Args:
        memory: The store. Its clock decides the period.
        tokens: A user's limit for one period, input and output together.
        period: `hour`, `day`, `week` or `month` by the UTC calendar, or a timedelta or seconds.
        warn_at: The share of a limit at which to warn. None never warns.
        on_warn: Hears the warning. Without it the warning is logged.
        refuse: Whether a user who has reached a limit is refused.
        prices: For each model's name, the (input, output) price of a million tokens.
        cost: A user's limit for one period, in the currency of `prices`.
    """

    def __init__(
        self,
        memory: Memory,
        *,
        tokens: int | None = None,
        period: str | Duration = "day",
        warn_at: float | None = 0.8,
        on_warn: Callable[[BudgetWarning], object] | None = None,
        refuse: bool = False,
        prices: Prices | None = None,
        cost: float | None = None,
    ) -> None:
        self._core = core_of(memory)
        self._period = Period.of(period)
        self._spend = Spend(self._core.db, self._period)
        self._prices = PriceList(prices)
        self._tokens = None if tokens is None else check_positive("tokens", tokens)
        self._cost = None if cost is None else check_amount("cost", cost)
        if cost is not None and not self._prices:
            raise InputError("a limit on cost needs prices")
        if refuse and tokens is None and cost is None:
            raise InputError("refuse=True needs a limit: give tokens or cost")
        if warn_at is not None and not 0 < check_amount("warn_at", warn_at) <= 1:
            raise InputError(f"warn_at is a share of the limit, above 0 and at most 1, not {warn_at!r}")
        if on_warn is not None and (not callable(on_warn) or inspect.iscoroutinefunction(on_warn)):
            raise InputError(f"on_warn must be a plain function, not {on_warn!r:.80}")
        self._warn_at = warn_at
        self._on_warn = on_warn
        self._refuse = bool(refuse)

    def record(
        self,
        user_id: str,
        input_tokens: int = 0,
        output_tokens: int = 0,
        *,
        model: str | None = None,
        estimated: bool = False,
        now: Time | None = None,
    ) -> Usage:
        """Add one model call, and return the user's total. A call past the limit is counted too."""
        user_id, moment = check_name("the user's id", user_id), self._moment(now)
        given = check_count("input_tokens", input_tokens, most=MAX_COUNT)
        made = check_count("output_tokens", output_tokens, most=MAX_COUNT)
        cost = self._prices.cost(None if model is None else check_name("model", model), given, made)
        total = given + made
        more = Counts(1, given, made, total if estimated else 0, total if cost is None else 0, cost or 0.0)
        with self._core.db.write() as conn:
            counts = self._spend.add(conn, user_id, moment, more)
            warning = None if counts.warned else self._warning(user_id, counts, moment)
            if warning:
                self._spend.mark_warned(conn, user_id, moment)
                counts = counts._replace(warned=True)
        if warning:
            self._announce(warning)
        return counts.usage(user_id, self._period.around(moment))

    def usage(self, user_id: str, now: Time | None = None) -> Usage:
        """What a user has spent in the period that holds `now`."""
        moment = self._moment(now)
        return self._counts(user_id, moment).usage(user_id, self._period.around(moment))

    def allows(self, user_id: str, now: Time | None = None) -> bool:
        """Whether the user may make another call. Without `refuse` they always may."""
        return self._refused_until(user_id, now) is None

    def check(self, user_id: str, now: Time | None = None) -> None:
        """Raise `ExhaustedError` unless the user may make another call."""
        if until := self._refused_until(user_id, now):
            raise ExhaustedError(f"the budget of {user_id!r:.80} is used up until {until.isoformat()}")

    def heaviest(self, limit: int = 10, now: Time | None = None) -> list[Usage]:
        """The users with the most tokens in the period that holds `now`, heaviest first."""
        limit, moment = check_count("limit", limit, most=MAX_COUNT), self._moment(now)
        with self._core.db.read() as conn:
            return self._spend.heaviest(conn, moment, limit)

    def _moment(self, now: Time | None) -> float:
        return self._core.now() if now is None else to_unix("now", now)

    def _counts(self, user_id: str, moment: float) -> Counts:
        with self._core.db.read() as conn:
            return self._spend.of(conn, check_name("the user's id", user_id), moment)

    def _refused_until(self, user_id: str, now: Time | None = None) -> datetime | None:
        if not self._refuse:
            return None
        moment = self._moment(now)
        spent = any(used >= limit for _, used, limit in self._meters(self._counts(user_id, moment)))
        return to_datetime(self._period.around(moment)[1]) if spent else None

    def _meters(self, counts: Counts) -> list[tuple[Literal["tokens", "cost"], float, float]]:
        meters: list[tuple[Literal["tokens", "cost"], float, float]] = []
        if self._tokens is not None:
            meters.append(("tokens", counts.tokens, self._tokens))
        if self._cost is not None:
            meters.append(("cost", round(counts.cost, 10), self._cost))
        return meters

    def _warning(self, user_id: str, counts: Counts, moment: float) -> BudgetWarning | None:
        if self._warn_at is None:
            return None
        start, end = self._period.around(moment)
        elapsed = max((moment - start) / (end - start), _SHORTEST_PACE)
        for unit, used, limit in self._meters(counts):
            passed = used >= round(self._warn_at * limit, 10)
            if passed or used / elapsed > limit:
                return BudgetWarning(
                    user_id=user_id,
                    reason="threshold" if passed else "on_course",
                    unit=unit,
                    used=used,
                    limit=limit,
                    projected=used / elapsed,
                    period_end=to_datetime(end),
                )
        return None

    def _announce(self, warning: BudgetWarning) -> None:
        if self._on_warn is None:
            log.warning(
                "%.80r has used %g of a budget of %g (%s), and is on course for %g",
                *(warning.user_id, warning.used, warning.limit, warning.unit, warning.projected),
            )
            return
        try:
            self._on_warn(warning)
        except Exception:
            log.exception("on_warn failed; the call is counted all the same")

    arecord = async_twin(record)
    ausage = async_twin(usage)
    aallows = async_twin(allows)
    acheck = async_twin(check)
