"""Finds a model's quote in what the user said this turn."""

import re
from collections.abc import Sequence

from langchain_core.messages import BaseMessage

from .thread import from_user, marks, this_turn

MIN_WORDS = 3

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese: two letters make a word
_WORD = re.compile(rf"([{_UNSPACED}])|[^\W{_UNSPACED}]+(?:['’][^\W{_UNSPACED}]+)*")


def find_quote(quote: str, messages: Sequence[BaseMessage]) -> str | None:
    """The user's own spelling of the quote, if it is three of their words in a row or a whole message."""
    wanted = list(_WORD.finditer(quote))
    long_enough = sum(0.5 if word[1] else 1 for word in wanted) >= MIN_WORDS
    for message in reversed(this_turn(messages)):
        said = _typed(message).strip() if from_user(message) and not marks(message).get("fixed") else ""
        if not said:
            continue
        words = list(_WORD.finditer(said))
        needle, line = _line(wanted), _line(words)
        if quote.strip() == said or (wanted and needle == line):
            return said
        if long_enough and (at := line.find(needle)) >= 0:
            first = line.count(" ", 0, at)
            return said[words[first].start() : words[first + len(wanted) - 1].end()]
    return None


def _line(words: Sequence[re.Match[str]]) -> str:
    return f" {' '.join(word[0].casefold().replace('’', chr(39)) for word in words)} "


def _typed(message: BaseMessage) -> str:
    """An attachment is someone else's words, so it cannot ask for a write."""
    blocks = [message.content] if isinstance(message.content, str) else message.content
    texts = (b if isinstance(b, str) else b.get("text") if b.get("type") == "text" else None for b in blocks)
    return "\n".join(text for text in texts if isinstance(text, str))
