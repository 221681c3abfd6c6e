"""The figures of `pack` as SVG: a row for each trace, and a mark for each rule."""

from html import escape
from math import floor

COLOURS = ["#8a8f98", "#3f7fce", "#35a378", "#b4530f"]
WIDTH, LEFT, RIGHT, TOP, ROW = 760, 110, 30, 70, 44


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#222") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'


def mark(x: float, y: float, rule: int) -> str:
    """A published figure is a ring, and the measured one a dot."""
    fill = COLOURS[rule] if rule == len(COLOURS) - 1 else "none"
    return f'<circle cx="{x:.0f}" cy="{y:.0f}" r="5" fill="{fill}" stroke="{COLOURS[rule]}" stroke-width="2"/>'


def draw(figures: dict[str, list[float]], measured: str) -> str:
    """`figures` has, for each trace, those of random placement, best fit, FGD and the rule `measured`."""
    least = 5 * floor(min(map(min, figures.values())) / 5)
    bottom = TOP + ROW * len(figures)

    def across(percent: float) -> float:
        return LEFT + (WIDTH - LEFT - RIGHT) * (percent - least) / (100 - least)

    parts = [text(WIDTH / 2, 22, "GPU allocated once tasks have asked for 130% of it")]
    for rule, name in enumerate(["Random, published", "Best fit, published", "FGD, published", measured]):
        parts += [mark(LEFT + 165 * rule, 46, rule), text(LEFT + 165 * rule + 12, 51, name, "start")]
    for percent in range(least, 101, 5):
        parts.append(f'<path d="M{across(percent):.0f} {TOP}V{bottom}" stroke="#ddd"/>')
        parts.append(text(across(percent), bottom + 18, f"{percent}%"))
    for row, (trace, shares) in enumerate(figures.items()):
        y = TOP + ROW * (row + 0.5)
        parts.append(text(LEFT - 12, y + 5, trace, "end"))
        parts += [mark(across(share), y, rule) for rule, share in enumerate(shares)]
        parts.append(text(across(shares[-1]) + 10, y + 5, f"{shares[-1]:.1f}", "start", COLOURS[-1]))
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 30}" font-family="sans-serif" font-size="14">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
