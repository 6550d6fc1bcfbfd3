"""Reads an agent's messages: who said what, in which turn, and what Troth has marked on them."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolCall, ToolMessage

from ...memory.errors import InputError, TrothError
from ...memory.limits import QUERY_BYTES
from ...memory.util.content import to_bytes
from ..chain_input import is_user, text_blocks

M = TypeVar("M", bound=BaseMessage)

MARKS = "troth"
TOO_LONG = "[A message was withheld here because it was past the limit of 1 MiB.]"

_NOTICE = re.compile(r"\[Troth withheld this tool result \([^\n]{1,80}\)\. Go on without it\.\]")
_MEDIA = ("image", "image_url", "audio", "input_audio", "video", "file", "document")
_PLAIN_KEYS = {"type", "text", "id", "mime_type", "cache_control", "index"}


def marks(message: BaseMessage) -> Mapping[str, Any]:
    found = message.response_metadata.get(MARKS)
    return found if isinstance(found, Mapping) else {}


def marked(message: M, **more: Any) -> M:
    metadata = {**message.response_metadata, MARKS: {**marks(message), **more}}
    return message.model_copy(update={"response_metadata": metadata})


def withheld(message: M, text: str, **more: Any) -> M:
    """A stand-in that keeps the message's id, so that it overwrites the message in the checkpoint."""
    blank: dict[str, Any] = {"content": text, "additional_kwargs": {}, "response_metadata": {}}
    if isinstance(message, ToolMessage):
        blank |= {"artifact": None, "status": "error"}
    return marked(message.model_copy(update=blank), fixed=True, **more)


def notice(why: str) -> str:
    return f"[Troth withheld this tool result ({why[:80]}). Go on without it.]"


def is_notice(text: str) -> bool:
    """A client that sends its history back as plain dicts keeps the words and loses the marks."""
    return text == TOO_LONG or _NOTICE.fullmatch(text) is not None


def is_summary(message: BaseMessage) -> bool:
    return message.additional_kwargs.get("lc_source") == "summarization"


def from_user(message: BaseMessage) -> bool:
    return is_user(message) and not is_summary(message) and not marks(message).get("from_tool")


def text_of(message: BaseMessage) -> str:
    if isinstance(message.content, str):
        return message.content
    if isinstance(message, ToolMessage):
        return "\n".join(result_texts(message))
    try:
        return "\n".join(text_blocks(message))
    except InputError:  # an attachment that cannot be decoded
        return message.text


def result_texts(message: BaseMessage) -> list[str]:
    """All that a model could read in a tool's result. A block of an unknown kind is read as JSON."""
    if isinstance(message.content, str):
        return [message.content]
    texts = []
    for block in message.content:
        if isinstance(block, str):
            texts.append(block)
        elif block.get("type") in _MEDIA or block.keys() <= _PLAIN_KEYS or "base64" in block:
            try:
                texts += text_blocks(message.model_copy(update={"content": [block]}))
            except InputError:
                texts.append(block["base64"])
        else:
            texts.append(json.dumps(block, ensure_ascii=False, default=str))
    return texts


def is_too_long(text: str) -> bool:
    return len(text) > QUERY_BYTES // 4 and len(to_bytes(text)) > QUERY_BYTES


def turns(messages: Sequence[BaseMessage]) -> list[list[BaseMessage]]:
    """Each turn is the user's messages in a row, and all that follows. The first may lack the user's."""
    found: list[list[BaseMessage]] = [[]]
    asking = False
    for message in messages:
        if from_user(message):
            if not asking and found[-1]:
                found.append([])
            asking = True
        elif not isinstance(message, SystemMessage):
            asking = False
        found[-1].append(message)
    return found


def this_turn(messages: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    """The last of `turns`, without reading the rest."""
    at = next((at for at in reversed(range(len(messages))) if from_user(messages[at])), 0)
    while at and (from_user(messages[at - 1]) or isinstance(messages[at - 1], SystemMessage)):
        at -= 1
    return messages[at:]


def is_remembered(turn: Sequence[BaseMessage]) -> bool:
    return all(marks(message).get("remember", True) for message in turn)


def may_remember(state: Mapping[str, Any]) -> bool:
    """Whether the turn under way may go into memory. A summary can take its marked message away."""
    allowed: bool = state.get("troth_boundary", {}).get("remember", True)
    return allowed and is_remembered(this_turn(state.get("messages", ())))


def is_stopped(state: Mapping[str, Any]) -> bool:
    """Whether a fixed reply, and no model, will answer the turn under way."""
    return state.get("troth_boundary", {}).get("reply") is not None


def under_guidance(state: Mapping[str, Any]) -> bool:
    """Whether the safety guidance is on, after a crisis or a concern."""
    return bool(state.get("troth_boundary", {}).get("guidance"))


def with_calls(messages: Sequence[BaseMessage]) -> Iterator[tuple[BaseMessage, ToolCall | None]]:
    """Each message, and for a tool's result its call. Ids get reused, so the latest call under one wins."""
    calls: dict[str | None, ToolCall] = {}
    for message in messages:
        if isinstance(message, AIMessage):
            calls.update((call["id"], call) for call in message.tool_calls)
        yield message, calls.get(message.tool_call_id) if isinstance(message, ToolMessage) else None


def adding_to_system(request: ModelRequest[Any], text: str) -> ModelRequest[Any]:
    system = request.system_message
    if system is None:
        return request.override(system_message=SystemMessage(text))
    own = system.content
    content = f"{own}\n\n{text}" if isinstance(own, str) else [*own, {"type": "text", "text": text}]
    return request.override(system_message=system.model_copy(update={"content": content}))


def cause(error: Exception) -> str:
    """What may be logged of an error. Only Troth's own are known not to quote a message."""
    return str(error) if isinstance(error, TrothError) else type(error).__name__
