"""Tables of text cells as Markdown and LaTeX, in which each cell stays literal text."""

import re
from collections.abc import Sequence

type Cells = Sequence[Sequence[str]]

_LATEX_COMMANDS = {
    **{symbol: f"\\{symbol}" for symbol in "&%$#_{}"},
    **{symbol: f"{{{symbol}}}" for symbol in "[]*"},  # after a line break they are its arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "\N{MINUS SIGN}": "$-$",
}


def format_markdown(cells: Cells) -> str:
    """The first row of `cells` is the header."""
    rows = [[_escape_markdown(cell) for cell in row] for row in cells]
    rows.insert(1, ["---"] * len(cells[0]))
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def format_latex(cells: Cells) -> str:
    """Return a `tabular` that needs no package. The first row of `cells` is the header."""
    table = str.maketrans(_LATEX_COMMANDS)
    header, *rows = (" & ".join(cell.translate(table) for cell in row) + r" \\" for row in cells)
    lines = rf"\begin{{tabular}}{{{'l' * len(cells[0])}}}", r"\hline", header, r"\hline"
    return "\n".join([*lines, *rows, r"\hline", r"\end{tabular}", ""])


def _escape_markdown(text: str) -> str:
    """An underscore between two letters or digits is literal already."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
