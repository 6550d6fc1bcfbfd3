"""Text to terms. Terms are stored, so a change here needs a migration that makes them again."""

import hashlib
import re
import threading
import unicodedata
from collections import Counter
from functools import lru_cache

import Stemmer

# A stored term is one uint64: a hash of the word, with its count in the low byte.
COUNT_MASK = 0xFF

_UNSPACED = "\u0e00-\u0eff\u1100-\u11ff\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\uf900-\ufaff"
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_ACCENTS = re.compile("[\u0300-\u036f]")
_PLAIN = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe", "ı": "i"})
_WORD = re.compile(r"[^\W_]+")
_JOINED = re.compile(r"[^\W_]+(?:[_@.+\-][^\W_]+)*")

STOP_WORDS = frozenset(
    """a about after again all also am an and any are as at be because been before being both but by can
    could d did do does doing for from had has have having he her here hers him his how i if in into is it
    its just ll m me more most my no nor not of off on once only or other our out over own re s same she
    should so some such t than that the their them then there these they this those through to too under
    until up ve very was we were what when where which while who whom why will with would you your""".split()  # noqa: SIM905
)

_local = threading.local()


def _fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).translate(_PLAIN)


def words(text: str) -> list[str]:
    """Words without case or accents; an identifier whole and in parts; unspaced scripts by ones and twos."""
    text = _fold(text)
    found: list[str] = []
    if not text.isascii():
        for run in _UNSPACED_RUN.findall(text):
            found += run
            found += (run[i : i + 2] for i in range(len(run) - 1))
        text = _UNSPACED_RUN.sub(" ", text)
    for token in _JOINED.findall(text):
        found.append(token)
        if not token.isalnum():
            found += _WORD.findall(token)
    return found


@lru_cache(maxsize=1 << 16)
def term(word: str) -> int:
    if word.isalpha() and word not in STOP_WORDS:
        if not hasattr(_local, "stemmer"):  # a stemmer is not thread-safe
            _local.stemmer = Stemmer.Stemmer("english", 0)
        word = _local.stemmer.stemWord(word)
    return int.from_bytes(hashlib.blake2b(word.encode(), digest_size=7).digest()) << 8


def stored_terms(text: str) -> tuple[list[int], int]:
    """A passage's terms with their counts, and its length in words."""
    found = words(text)
    return [key | min(count, COUNT_MASK) for key, count in Counter(map(term, found)).items()], len(found)


def query_terms(text: str) -> list[int]:
    """A query's distinct terms. Stop words count only if it has no others."""
    found = list(dict.fromkeys(words(text)))
    return sorted({term(word) for word in [word for word in found if word not in STOP_WORDS] or found})
