"""A result as its reader sees it, built once and written as text, as a notebook's display or as an HTML file.

    page = Page("Theophylline", verdict="The chains converged.", facts={"Rows": "132"})
    page.section("Parameters").paragraph("Means and 95% intervals.").table(header, rows).figure(drawing, "Each subject")
    print(page.text())
    page.save("report.html")

In HTML all text is escaped, and names in backticks become code. A saved page is one file and makes no request. One with
parts of its own names a `template` that extends `page.html` and fills its blocks (`style`, `lead`, `content` and
`script`), which see `context` as variables.
"""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, Self

from clinfit.pages.blocks import Block, Bullets, Picture, Prose, Tabulation, wrapped
from clinfit.support.files import PathLike, write_text

if TYPE_CHECKING:
    import jinja2
    from matplotlib.figure import Figure

Tone = Literal["good", "caution", "bad", "neutral"]


@dataclass
class Section:
    """A heading and what follows it. Each method adds one block, unless it is empty, and returns the section."""

    heading: str
    folded: bool = False
    blocks: list[Block] = field(default_factory=list)

    def paragraph(self, text: str) -> Self:
        return self._add(Prose("paragraph", text), text)

    def subheading(self, text: str) -> Self:
        return self._add(Prose("subheading", text), text)

    def warning(self, text: str) -> Self:
        return self._add(Prose("warning", text), text)

    def code(self, text: str) -> Self:
        return self._add(Prose("code", text), text)

    def bullets(self, lines: Iterable[str], bullet: str = "") -> Self:
        block = Bullets(list(lines), bullet)
        return self._add(block, block.lines)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1, **trimmings: Any) -> Self:
        """The trimmings are the other fields of `Tabulation`."""
        block = Tabulation(header, list(rows), left, **trimmings)
        return self._add(block, block.rows)

    def figure(self, drawing: "Figure", caption: str = "") -> Self:
        from clinfit.pages.style import svg

        return self._add(Picture(svg(drawing), caption), drawing)

    def _add(self, block: Block, content: object) -> Self:
        if content:
            self.blocks.append(block)
        return self


@dataclass(frozen=True)
class Terminal:
    """How a page is laid out as text."""

    verdict_leads: bool = False  # otherwise it ends the text, where a terminal leaves it in view
    bullet: str = ""  # before each reason
    between_facts: str = "\n"
    width: int | None = None  # of prose; tables are never wrapped
    outline: bool = False  # whether the title and the headings are shown, with each section indented


@dataclass
class Page:
    """`verdict` is the one sentence a reader must not miss; `reasons` back it, and `facts` say what was analysed."""

    title: str
    verdict: str = ""
    tone: Tone = "neutral"
    reasons: Sequence[str] = ()
    facts: Mapping[str, str] = field(default_factory=dict)
    terminal: Terminal = field(default_factory=Terminal)
    template: str = "page.html"
    context: Mapping[str, Any] = field(default_factory=dict)
    sections: list[Section] = field(default_factory=list)

    def section(self, heading: str, folded: bool = False) -> Section:
        """Start a section. A folded one is for long reference material: it opens on a click, and in print."""
        self.sections.append(Section(heading, folded))
        return self.sections[-1]

    def text(self) -> str:
        layout = self.terminal
        reasons = Bullets(self.reasons, layout.bullet).text(layout.width)
        verdict = _lines(wrapped(self.verdict, layout.width), reasons)
        facts = layout.between_facts.join(f"{name}: {value}" for name, value in self.facts.items())
        if layout.outline:
            body = [_lines(self.title, facts), *(part for each in self.sections for part in _outlined(each, layout))]
        else:
            body = [facts, *(block.text(layout.width) for each in self.sections for block in each.blocks)]
        return "\n\n".join(filter(None, [verdict, *body] if layout.verdict_leads else [*body, verdict]))

    def html(self) -> str:
        from importlib.metadata import version

        return _templates().get_template(self.template).render(page=self, version=version("clinfit"), **self.context)

    def fragment(self) -> str:
        """HTML for a notebook's cell, whose style touches nothing outside it."""
        return _templates().get_template("fragment.html").render(page=self)

    def save(self, path: PathLike) -> None:
        write_text(path, self.html())


def _lines(*parts: str) -> str:
    return "\n".join(filter(None, parts))


def _outlined(section: Section, layout: Terminal) -> Iterator[str]:
    """The section under its heading, in parts that a blank line divides. Each table but the first starts a part."""
    part = section.heading
    for position, block in enumerate(section.blocks):
        if position and block.kind == "table":
            yield part
            part = ""
        part = _lines(part, textwrap.indent(block.text(layout.width and layout.width - 2), "  "))
    if section.blocks:
        yield part


def _with_code(sentence: str) -> str:
    from markupsafe import Markup

    pieces = re.split("`([^`]+)`", sentence)
    return Markup().join(Markup("<code>%s</code>") % text if place % 2 else text for place, text in enumerate(pieces))


def _with_error(cell: str) -> str:
    """Mark what follows a number in brackets or after ±, which a narrow screen may set below it."""
    from markupsafe import Markup

    found = re.fullmatch(r"(\S+) ([(\[±].*)", str(cell))
    return Markup('%s <span class="error-range">%s</span>') % found.groups() if found else cell


def _with_gloss(cell: str) -> str:
    """Mark a cell's second line, which says in words what its first names."""
    from markupsafe import Markup

    name, _, words = str(cell).partition("\n")
    return Markup('%s <span class="gloss">%s</span>') % (name, words) if words else cell


@cache
def _templates() -> "jinja2.Environment":
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("clinfit.pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["prose"] = _with_code
    templates.filters["with_error"] = _with_error
    templates.filters["with_gloss"] = _with_gloss
    return templates
