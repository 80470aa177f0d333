"""Tables for the terminal and for Markdown. The first row is the heading."""

import re


def text_table(cells: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    rows = [cells[0], ["-" * width for width in widths], *cells[1:]]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def markdown_table(cells: list[list[str]]) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\|<*`&]|(?<=\])\()", r"\\\1", " ".join(text.splitlines()))

    rows = [cells[0], ["---"] * len(cells[0]), *cells[1:]]
    return "\n".join(f"| {' | '.join(map(escaped, row))} |" for row in rows)
