"""Figures as Markdown."""


def figure(number):
    """To two digits, as the timings have no more."""
    rounded = float(f"{number:.2g}")
    return f"{rounded:,.0f}" if rounded >= 10 else f"{rounded:#.2g}"


def row(cells):
    return f"| {' | '.join(map(str, cells))} |"


def table(header, rows):
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(map(row, lines))
