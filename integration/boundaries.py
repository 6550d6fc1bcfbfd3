"""`with_boundaries`: the boundary router in front of any chat chain or model."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.base import coerce_to_runnable
from langchain_core.runnables.utils import ConfigurableFieldSpec

from ..guards.boundary import BoundaryRouter, Decision
from ..guards.boundary.decision import urgency
from ..guards.boundary.followups import CONTEXT_MESSAGES
from ..guards.boundary.replies import GUIDANCE_TURNS
from ..memory.errors import InputError, LimitError
from .chain_input import ChainInput, is_user, read_input, text_blocks, with_guidance
from .chain_shape import Chain, fixed_output, guided, is_chat_model, prompt_keys


def with_boundaries(
    runnable: Runnable[Any, Any] | Callable[[Any], Any],
    router: BoundaryRouter | None = None,
    *,
    input_key: str | None = None,
    on_stop: Callable[[Decision], Any] | None = None,
) -> Runnable[Any, Any]:
    """Route the user's newest words first. On a stop, answer with the fixed reply and never call `runnable`.

    `input_key` names the user's text in a dict input. `on_stop` builds the output from the decision,
    for a chain whose output type cannot hold the reply.
    """
    if not isinstance(runnable, Runnable | dict) and not callable(runnable):
        raise InputError(f"with_boundaries wraps a chain or a model, not {type(runnable).__name__}")
    return _Bounded(coerce_to_runnable(runnable), router or BoundaryRouter(), input_key, on_stop)


@dataclass(frozen=True)
class _Reading:
    """One user text, what came before it, and its local decision."""

    text: str
    previous: list[str]
    decision: Decision


@dataclass(frozen=True)
class _Review:
    given: ChainInput
    newest: _Reading | None  # the gravest of the unanswered messages
    withheld: set[int]
    guidance: bool
    failure: Decision | None


class _Bounded(Runnable[Any, Any]):
    name = "with_boundaries"

    def __init__(
        self,
        chain: Chain,
        router: BoundaryRouter,
        input_key: str | None,
        on_stop: Callable[[Decision], Any] | None,
    ) -> None:
        self._chain = chain
        self._router = router
        self._input_key = input_key
        self._on_stop = on_stop

    @property
    def InputType(self) -> Any:
        return self._chain.InputType

    @property
    def OutputType(self) -> Any:
        return self._chain.OutputType

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        return self._chain.config_specs

    def get_input_schema(self, config: RunnableConfig | None = None) -> Any:
        return self._chain.get_input_schema(config)

    def get_output_schema(self, config: RunnableConfig | None = None) -> Any:
        return self._chain.get_output_schema(config)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        def run(value: Any, run_manager: object, config: RunnableConfig) -> Any:
            chain, value = self._next(*self._route(value), chunk=False)
            return value if chain is None else chain.invoke(value, config, **kwargs)

        return self._call_with_config(run, input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        async def run(value: Any, run_manager: object, config: RunnableConfig) -> Any:
            chain, value = self._next(*await self._aroute(value), chunk=False)
            return value if chain is None else await chain.ainvoke(value, config, **kwargs)

        return await self._acall_with_config(run, input, config)

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        def run(inputs: Iterator[Any], run_manager: object, config: RunnableConfig) -> Iterator[Any]:
            chain, value = self._next(*self._route(next(inputs)), chunk=True)
            yield from [value] if chain is None else chain.stream(value, config, **kwargs)

        yield from self._transform_stream_with_config(iter([input]), run, config)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        async def once() -> AsyncIterator[Any]:
            yield input

        async def run(
            inputs: AsyncIterator[Any], run_manager: object, config: RunnableConfig
        ) -> AsyncIterator[Any]:
            chain, value = self._next(*await self._aroute(await anext(inputs)), chunk=True)
            if chain is None:
                yield value
                return
            async for piece in chain.astream(value, config, **kwargs):
                yield piece

        async for piece in self._atransform_stream_with_config(once(), run, config):
            yield piece

    def _route(self, value: Any) -> tuple[_Review, Decision | None]:
        review = self._review(value)
        newest = review.newest
        return review, self._router.route(newest.text, previous=newest.previous) if newest else None

    async def _aroute(self, value: Any) -> tuple[_Review, Decision | None]:
        review = await asyncio.to_thread(self._review, value)
        newest = review.newest
        return review, await self._router.aroute(newest.text, previous=newest.previous) if newest else None

    def _review(self, value: Any) -> _Review:
        """Classify every user message locally. Only the gravest new one then meets the judge and the hook."""
        given = read_input(value, self._input_key, lambda: prompt_keys(self._chain))
        old: list[Decision] = []
        new: list[_Reading] = []
        withheld: set[int] = set()
        said: list[str] = []
        for at, message in enumerate(given.messages):
            if is_user(message):
                try:
                    reading = self._read(message, said[-CONTEXT_MESSAGES:])
                except LimitError:
                    if at >= given.first_new:
                        raise
                    withheld.add(at)  # it was refused when it was new, and must not block every later turn
                    continue
                if at >= given.first_new:
                    new.append(reading)
                else:
                    old.append(reading.decision)
                    if reading.decision.withheld:
                        withheld.add(at)
            if message.type not in ("system", "tool"):
                said.append("\n".join(text_blocks(message)))

        newest = max(reversed(new), key=lambda reading: urgency(reading.decision), default=None)
        recent = [*old[-GUIDANCE_TURNS:], *(reading.decision for reading in new if reading is not newest)]
        failure = next((decision for decision in old if decision.failed), None)
        return _Review(given, newest, withheld, any(d.needs_guidance for d in recent), failure)

    def _read(self, message: BaseMessage, previous: list[str]) -> _Reading:
        # Together, for a sentence cut across blocks; and each alone, so that no block dilutes another.
        blocks = text_blocks(message)
        texts = dict.fromkeys([" ".join(blocks), *blocks])
        readings = (
            _Reading(text, previous, self._router.classify(text, previous=previous)) for text in texts
        )
        return max(readings, key=lambda reading: urgency(reading.decision))

    def _next(self, review: _Review, decision: Decision | None, *, chunk: bool) -> tuple[Chain | None, Any]:
        """The chain to call and its input; or no chain, and the output."""
        router, given = self._router, review.given
        stop = decision if decision and decision.stopped else review.failure
        if stop and self._on_stop:
            return None, self._on_stop(stop)
        value = given.withholding(review.withheld, router.placeholder)
        if stop:
            clean = read_input(value, self._input_key, lambda: prompt_keys(self._chain))
            return None, fixed_output(self._chain, clean, stop, router.placeholder, chunk=chunk)

        if not review.guidance and not (decision and decision.needs_guidance):
            return self._chain, value
        if is_chat_model(self._chain):
            return self._chain, with_guidance(value, router.guidance)
        if chain := guided(self._chain, router.guidance):
            return chain, value
        return self._chain, given.guiding(value, router.guidance)
