"""Tables in LaTeX."""

import unicodedata
from collections.abc import Sequence

from art_od.report.cells import shown

_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "→": r"$\rightarrow$",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
    "±": r"$\pm$",
    "°": r"$^\circ$",
    **{character: f"{{{character}}}" for character in "[]*"},  # These would be read as options of the `\\` before them.
    **{character: f"\\{character}" for character in "&%$#_{}"},
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_WIDEST = 40  # Characters in a column before it wraps.


def fragment(caption: str, lines: Sequence[Sequence[str]], text_columns: int) -> str:
    """A `table`, for `\\input` in a paper. `lines` start with the header."""
    columns = ("l" * text_columns).ljust(len(lines[0]), "r")
    opening = [r"\begin{table}", rf"\caption{{{_escaped(caption)}}}", rf"\begin{{tabular}}{{{columns}}}"]
    return "\n".join([*opening, *_body(lines), r"\end{tabular}", r"\end{table}", ""])


def document(caption: str, lines: Sequence[Sequence[str]], text_columns: int) -> str:
    """One that compiles by itself, on pages as wide as the table."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    columns = "".join(
        f"p{{{_WIDEST // 2}em}}" if width > _WIDEST else _alignment(index, text_columns)
        for index, width in enumerate(widths)
    )
    paper = min(5000, max(210, 40 + sum(2 * min(width, _WIDEST) + 5 for width in widths)))
    body = "\n".join(
        [rf"\noindent {_escaped(caption)}", rf"\begin{{longtable}}{{{columns}}}", *_body(lines, r"\endhead")]
    )
    declared = [
        rf"\DeclareUnicodeCharacter{{{ord(each):04X}}}{{{_stand_in(each)}}}" for each in sorted({*body}) if each > "~"
    ]
    opening = [r"\documentclass{article}", rf"\usepackage[paperwidth={paper}mm,margin=20mm]{{geometry}}"]
    opening += [r"\usepackage{longtable}", r"\ifdefined\DeclareUnicodeCharacter", *declared, r"\fi"]
    return "\n".join([*opening, r"\begin{document}", body, r"\end{longtable}", r"\end{document}", ""])


def _alignment(column: int, text_columns: int) -> str:
    return "l" if column < text_columns else "r"


def _stand_in(character: str) -> str:
    """What is printed for a character that is not ASCII. pdfLaTeX would stop at one that it has no glyph for."""
    parts = unicodedata.normalize("NFD", character)
    letter = parts[0]
    accent = parts[1:2]
    if letter.isascii() and accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{letter}}}"
    return f"(U+{ord(character):04X})"


def _body(lines: Sequence[Sequence[str]], *after_header: str) -> list[str]:
    header, *rows = (" & ".join(map(_escaped, line)) + r" \\" for line in lines)
    return [r"\hline", header, r"\hline", *after_header, *rows, r"\hline"]


def _escaped(text: str) -> str:
    return "".join(_ESCAPES.get(character, character) for character in shown(text))
