"""Lay out rows of text as a table, for the terminal or for Markdown."""

import re

# The characters that could end a cell or start markup: \ | < * ` &, and the ( of a link's "](".
_MARKDOWN_SYNTAX = re.compile(r"[\\|<*`&]|(?<=\])\(")


def format_text_table(cells: list[list[str]]) -> str:
    """Return a table with left-aligned columns. The first row of `cells` holds the headings."""
    columns = zip(*cells, strict=True)
    widths = [max(len(cell) for cell in column) for column in columns]
    separator_row = ["-" * width for width in widths]
    lines = []
    for row in [cells[0], separator_row, *cells[1:]]:
        padded_cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join(padded_cells).rstrip())
    return "\n".join(lines)


def format_markdown_table(cells: list[list[str]]) -> str:
    """Return a Markdown table. The first row of `cells` holds the headings."""
    separator_row = ["---"] * len(cells[0])
    lines = []
    for row in [cells[0], separator_row, *cells[1:]]:
        escaped_cells = [_escape_markdown(cell) for cell in row]
        lines.append(f"| {' | '.join(escaped_cells)} |")
    return "\n".join(lines)


def _escape_markdown(text: str) -> str:
    """Return `text` on one line, with a backslash before each character that is syntax."""
    one_line = " ".join(text.splitlines())
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", one_line)
