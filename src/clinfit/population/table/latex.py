"""The table as LaTeX, in a `longtable` with the rules of `booktabs`."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate

from pylatexenc.latexencode import RULE_DICT, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

from clinfit.population.table.layout import Sheet, TablePanel

_PACKAGES = r"\usepackage{array,booktabs,longtable}"
# pylatexenc leaves these as they are. TeX would print a bar as a dash, take a bracket or a star that starts a line
# for an argument, and join hyphens.
_FURTHER = {"|": r"\textbar", "[": "{[}", "*": "{*}", "-": "-{}", "−": r"\ensuremath{-}", "`": r"\textasciigrave"}
_ENCODER = UnicodeToLatexEncoder(
    conversion_rules=[
        UnicodeToLatexConversionRule(RULE_DICT, {ord(x): text for x, text in _FURTHER.items()}),
        "defaults",
    ],
    unknown_char_warning=False,
)
_LONGEST_UNWRAPPED = 36  # characters of the first column
_WRAPPING_COLUMN = r">{\raggedright\hangindent=2em}p{18em}"


def latex_text(sheet: Sheet, standalone: bool) -> str:
    is_wide = any(panel.is_wide for panel in sheet.panels)
    body = [r"\begingroup", r"\footnotesize\setlength{\tabcolsep}{4pt}" if is_wide else r"\small"]
    body += [line for panel in sheet.panels for line in _panel(sheet, panel)]
    body += [r"\footnotesize\raggedright", *(rf"{_escaped(note)}\par" for note in sheet.footnotes), r"\endgroup"]
    if not standalone:
        return "\n".join([f"% Needs {_PACKAGES}{', and a landscape page' if is_wide else ''}.", *body, ""])
    preamble = [
        r"\documentclass{article}",
        r"\usepackage[T1]{fontenc}",
        r"\usepackage{lmodern,amsmath,amssymb}",
        rf"\usepackage[margin=2cm{',landscape' if is_wide else ''}]{{geometry}}",
        _PACKAGES,
    ]
    return "\n".join([*preamble, r"\begin{document}", *body, r"\end{document}", ""])


def _panel(sheet: Sheet, panel: TablePanel) -> Iterator[str]:
    count, spans = len(panel.header), list(map(len, panel.columns.values()))
    longest = max(len(line[0]) for lines in [panel.totals, *panel.sections.values()] for line in lines)
    first = "l" if longest <= _LONGEST_UNWRAPPED else _WRAPPING_COLUMN
    doubts = [rf"\caption*{{\textbf{{{_escaped(doubt)}}}}} \\" for doubt in sheet.doubts]
    head = [*doubts, r"\toprule"]
    if sheet.names_fits:
        head.append(_spanning(["", *panel.columns], spans))
        ends = accumulate(spans, initial=1)
        head.append(
            "".join(rf"\cmidrule(lr){{{end + 1}-{end + span}}}" for end, span in zip(ends, spans, strict=False))
        )
    head += [_line(panel.header), r"\midrule"]
    if panel is not sheet.panels[0]:
        yield r"\addtocounter{table}{-1}"  # a continuation takes no number of its own
    yield rf"\begin{{longtable}}{{{first}{'r' * (count - 1)}}}"
    title = _escaped(sheet.title)
    yield rf"\caption{{{title}}} \\" if panel is sheet.panels[0] else rf"\caption*{{{title}, continued}} \\"
    yield from [*head, r"\endfirsthead", *head, r"\endhead"]
    for section, lines in panel.sections.items():
        yield rf"\multicolumn{{{count}}}{{l}}{{\textbf{{{_escaped(section)}}}}} \\*"
        yield from (rf"\quad {_line(line)}" for line in lines)
    yield from [r"\midrule", *(_spanning(line, spans) for line in panel.totals), r"\bottomrule", r"\end{longtable}"]


def _line(cells: Sequence[str]) -> str:
    return " & ".join(map(_escaped, cells)) + r" \\"


def _spanning(line: Sequence[str], spans: Sequence[int]) -> str:
    title, *cells = map(_escaped, line)
    spanned = (rf"\multicolumn{{{span}}}{{c}}{{{cell}}}" for span, cell in zip(spans, cells, strict=True))
    return " & ".join([title, *spanned]) + r" \\"


def _escaped(text: str) -> str:
    return _ENCODER.unicode_to_latex(re.sub(r"[\x00-\x1f\x7f]", " ", text))
