"""Cuts long bytes into passages that can each be served verbatim."""

WHOLE_BYTES = 1200  # about what the encoder reads
PASSAGE_BYTES = 1000
_OVERLAP_BYTES = 128  # longer than a word or an identifier
_BREAKS = tuple(
    mark.encode() for mark in ("\n\n", "\n", "}, ", ". ", "。", ", ", " ", ",", "\t", "！", "？", "，", "、")
)


def cut(data: bytes) -> list[tuple[int, int]]:
    """Byte ranges that cover `data`, broken at the strongest nearby boundary.

    Where there is none, two ranges overlap, so that the word under the cut is whole in the second.
    """
    ranges, start = [], 0
    while len(data) - start > WHOLE_BYTES:
        limit = start + PASSAGE_BYTES
        for mark in _BREAKS:
            found = data.rfind(mark, start + PASSAGE_BYTES // 2, limit)
            if found >= 0:
                end = following = found + len(mark)
                break
        else:
            end, following = _character_at(data, limit), _character_at(data, limit - _OVERLAP_BYTES)
        ranges.append((start, end))
        start = following
    return [*ranges, (start, len(data))]


def _character_at(data: bytes, place: int) -> int:
    return next((at for at in range(place, place - 4, -1) if data[at] & 0xC0 != 0x80), place)
