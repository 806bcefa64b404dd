"""The race as a bar chart in SVG. It brings its own background, light or dark as the reader's."""

from collections.abc import Mapping
from html import escape

_STYLE = """
  text { font: 13px system-ui, sans-serif; fill: #1f2328; dominant-baseline: central }
  .page { fill: #ffffff } .note { fill: #59636e; font-size: 11px } line { stroke: #818b98 }
  .e0 { fill: #0969da } .e1 { fill: #6e7781 } .e2 { fill: #afb8c1 }
  @media (prefers-color-scheme: dark) {
    text { fill: #f0f6fc } .page { fill: #0d1117 } .note { fill: #9198a1 }
    .e0 { fill: #4493f8 } .e1 { fill: #b1bac4 } .e2 { fill: #656c76 }
  }
"""
_WIDTH, _LEFT, _LONGEST, _TOP, _BAR, _GAP = 800, 270, 392, 68, 14, 12


def draw(times: Mapping[str, Mapping[str, float]], caption: str) -> str:
    """`times` has seconds by case, then by engine. The first engine is set against the others."""
    engines = list(next(iter(times.values())))
    speeds = {
        case: [min(row[peer] for peer in engines[1:]) / row[name] for name in engines]
        for case, row in times.items()
    }
    scale, pitch = _LONGEST / max(map(max, speeds.values())), len(engines) * _BAR + _GAP
    bottom = _TOP + len(times) * pitch - _GAP
    title, one = "Speed over the faster peer: longer is faster", f"{_LEFT + scale:.1f}"
    parts = [
        f"<title>{title}</title><style>{_STYLE}</style>",
        '<rect class="page" width="100%" height="100%" rx="6"/>',
        _text(_LEFT, 20, title, 'style="font-weight: 600"'),
        f'<line x1="{one}" x2="{one}" y1="{_TOP - 6}" y2="{bottom + 6}" stroke-dasharray="3"/>',
        _text(16, bottom + 22, caption, 'class="note"'),
    ]
    for index, name in enumerate(engines):
        left = _LEFT + 140 * index
        parts += [_bar(index, left, 44, _BAR - 2), _text(left + _BAR + 4, 44, name)]
    for number, (case, row) in enumerate(speeds.items()):
        top = _TOP + number * pitch
        parts.append(_text(_LEFT - 10, top + (pitch - _GAP) / 2, case, 'text-anchor="end"'))
        for index, (name, speed) in enumerate(zip(engines, row, strict=True)):
            middle, figures = top + (index + 0.5) * _BAR, f"{times[case][name] * 1e3:.1f} ms"
            figures = figures if index else f"{figures}, {speed:.2f} times"
            end = _LEFT + max(speed, 1) * scale + 6  # clear of the line
            parts += [
                _bar(index, _LEFT, middle, speed * scale),
                _text(end, middle, figures, 'class="note"'),
            ]
    size = f'width="{_WIDTH}" viewBox="0 0 {_WIDTH} {bottom + 40}"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size}>', *parts, "</svg>\n"]
    )


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(text)}</text>'


def _bar(engine: int, x: float, middle: float, length: float) -> str:
    place = f'x="{x}" y="{middle - _BAR / 2 + 1}"'
    return f'<rect class="e{engine}" {place} width="{length:.1f}" height="{_BAR - 2}"/>'
