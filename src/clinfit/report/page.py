"""The one design of HTML page: a title, a verdict, then sections. A page is one file and makes no request.

    page = Page("Theophylline", verdict="The chains converged.", facts={"Rows": "132"})
    page.section("Parameters").paragraph("Means and 95% intervals.").table(header, rows).figure(drawing, "Each subject")
    page.save("report.html")

All text is escaped. A page with parts of its own names a `template` that extends `page.html` and fills its blocks
(`style`, `lead`, `content`, `script`), which see `context` as variables.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, Literal, Self

import jinja2
from markupsafe import Markup

from clinfit.files import PathLike, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Tone = Literal["good", "caution", "bad", "neutral"]


@dataclass
class Section:
    """A heading and what follows it. Each method adds one block and returns the section."""

    heading: str
    folded: bool = False
    blocks: list[dict[str, Any]] = field(default_factory=list)

    def paragraph(self, text: str) -> Self:
        return self._add("paragraph", text=text)

    def subheading(self, text: str) -> Self:
        return self._add("subheading", text=text)

    def warning(self, text: str) -> Self:
        return self._add("warning", text=text)

    def bullets(self, lines: Iterable[str]) -> Self:
        return self._add("bullets", lines=list(lines))

    def code(self, text: str) -> Self:
        return self._add("code", text=text)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1, caption: str = "") -> Self:
        """As `text.table`: the first `left` columns are words, and the rest are numbers, flush right."""
        return self._add("table", header=header, rows=list(rows), left=left, caption=caption)

    def figure(self, drawing: "Figure", caption: str = "") -> Self:
        from clinfit.report.style import svg

        return self._add("figure", svg=Markup(svg(drawing)), caption=caption)

    def _add(self, kind: str, **content: Any) -> Self:
        self.blocks.append({"kind": kind, **content})
        return self


@dataclass
class Page:
    """`verdict` is the one sentence a reader must not miss; `reasons` back it, and `facts` say what was analysed."""

    title: str
    verdict: str = ""
    tone: Tone = "neutral"
    reasons: Sequence[str] = ()
    facts: Mapping[str, str] = field(default_factory=dict)
    template: str = "page.html"
    context: Mapping[str, Any] = field(default_factory=dict)
    language: str = "en"
    sections: list[Section] = field(default_factory=list)

    def section(self, heading: str, folded: bool = False) -> Section:
        """Start a section. A folded one is for long reference material: it opens on a click, and in print."""
        self.sections.append(Section(heading, folded))
        return self.sections[-1]

    def html(self) -> str:
        return _templates().get_template(self.template).render(page=self, version=version("clinfit"), **self.context)

    def save(self, path: PathLike) -> None:
        write_text(path, self.html())


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("clinfit.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
