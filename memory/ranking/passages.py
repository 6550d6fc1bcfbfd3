"""Cuts long bytes into passages that can each be served verbatim."""

WHOLE_BYTES = 1200  # about what the encoder reads
PASSAGE_BYTES = 1000
_BREAKS = (b"\n\n", b"\n", b"}, ", b". ", "。".encode(), b", ", b" ", b",", b"\t")


def cut(data: bytes) -> list[tuple[int, int]]:
    """Byte ranges that cover `data` without overlap, broken at the strongest nearby boundary."""
    ranges, start = [], 0
    while len(data) - start > WHOLE_BYTES:
        end = start + PASSAGE_BYTES
        for mark in _BREAKS:
            found = data.rfind(mark, start + PASSAGE_BYTES // 2, end)
            if found >= 0:
                end = found + len(mark)
                break
        else:
            end = next((at for at in range(end, end - 4, -1) if data[at] & 0xC0 != 0x80), end)
        ranges.append((start, end))
        start = end
    return [*ranges, (start, len(data))]
