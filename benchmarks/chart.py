"""Draws the recall table as bars, one panel for each data set."""

from collections.abc import Mapping, Sequence
from html import escape

_LABELS, _PANEL, _BAR, _ROW, _TOP = 250, 260, 210, 26, 66
_OURS, _OTHERS, _INK = "#1f6feb", "#a3acb7", "#1f2328"


def bars(title: str, panels: Sequence[str], rows: Mapping[str, Sequence[float]]) -> str:
    """An SVG. Values run from 0 to 1, and rows whose name starts with Troth stand out."""
    width, height = _LABELS + _PANEL * len(panels), _TOP + _ROW * len(rows) + 12
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img" '
        f'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{_INK}">',
        f"<title>{escape(title)}</title>",
        f'<rect width="{width}" height="{height}" fill="white"/>',
        f'<text x="16" y="26" font-size="15" font-weight="bold">{escape(title)}</text>',
    ]
    for column, panel in enumerate(panels):
        parts.append(
            f'<text x="{_LABELS + _PANEL * column}" y="{_TOP - 10}" font-weight="bold">{escape(panel)}</text>'
        )
    for line, (name, values) in enumerate(rows.items()):
        y, colour = _TOP + _ROW * line, _OURS if name.startswith("Troth") else _OTHERS
        parts.append(
            f'<text x="{_LABELS - 10}" y="{y + 14}" text-anchor="end">{escape(name.replace("`", ""))}</text>'
        )
        for column, value in enumerate(values):
            x = _LABELS + _PANEL * column
            parts.append(f'<rect x="{x}" y="{y}" width="{_BAR * value:.1f}" height="18" fill="{colour}"/>')
            parts.append(f'<text x="{x + _BAR * value + 6:.1f}" y="{y + 14}">{value:.2f}</text>')
    return "\n".join([*parts, "</svg>\n"])
