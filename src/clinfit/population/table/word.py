"""The table as a Word document. Its text has named styles, so a report's own template restyles it."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

import docx
from docx.document import Document
from docx.enum.section import WD_ORIENT
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Cm, Emu, Pt, RGBColor
from docx.table import Table, _Cell, _Row

from clinfit.population.table.layout import Sheet, TablePanel

_TEXT, _NOTE = "Table Text", "Table Note"
_MARGIN, _INDENT = Cm(2), Cm(0.3)
_LONGEST_UNWRAPPED, _PADDING = 36, 5  # characters


def word_document(sheet: Sheet) -> Document:
    document = docx.Document()
    _set_up(document, sheet)
    for panel in sheet.panels:
        caption = sheet.title if panel is sheet.panels[0] else f"{sheet.title}, continued"
        placing = document.add_paragraph(_printable(caption), "Caption").paragraph_format
        placing.keep_with_next, placing.page_break_before = True, panel is not sheet.panels[0]
        _add_panel(document, sheet, panel)
    for note in sheet.footnotes:
        document.add_paragraph(_printable(note), _NOTE)
    return document


def _set_up(document: Document, sheet: Sheet) -> None:
    properties, page = document.core_properties, document.sections[0]
    properties.author, properties.comments = "clinfit", ""
    properties.created = properties.modified = datetime.now(UTC)
    page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = _MARGIN
    if any(panel.is_wide for panel in sheet.panels):
        page.orientation, page.page_width, page.page_height = WD_ORIENT.LANDSCAPE, page.page_height, page.page_width
    document.styles["Normal"].font.name = "Times New Roman"
    for name, size in ((_TEXT, 9), (_NOTE, 8)):
        style = document.styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH)
        style.base_style, style.font.size = document.styles["Normal"], Pt(size)
        spacing = style.paragraph_format
        spacing.space_before, spacing.space_after, spacing.line_spacing = Pt(1), Pt(1), 1
    caption = document.styles["Caption"]
    caption.font.color.rgb, caption.font.size, caption.paragraph_format.space_before = RGBColor(0, 0, 0), Pt(10), Pt(10)


def _add_panel(document: Document, sheet: Sheet, panel: TablePanel) -> None:
    table = document.add_table(rows=0, cols=len(panel.header))
    _share_width(document, table, panel)
    whole, by_fit = [len(panel.header)], [1, *map(len, panel.columns.values())]
    head = [_add_row(table, [doubt], whole, is_bold=True) for doubt in sheet.doubts]
    if sheet.names_fits:
        head.append(_add_row(table, ["", *panel.columns], by_fit, is_bold=True))
    head.append(_add_row(table, panel.header, is_bold=True))
    for row in head:
        row._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))  # so that it is repeated on every page
    for section, lines in panel.sections.items():
        _add_row(table, [section], whole, is_bold=True).cells[0].paragraphs[0].paragraph_format.keep_with_next = True
        for line in lines:
            _add_row(table, line).cells[0].paragraphs[0].paragraph_format.left_indent = _INDENT
    foot = [_add_row(table, line, by_fit) for line in panel.totals]
    for row, edge in ((head[0], "top"), (head[-1], "bottom"), (foot[0], "top"), (foot[-1], "bottom")):
        for cell in row._tr.tc_lst:
            _add_rule(_Cell(cell, table), edge)


def _share_width(document: Document, table: Table, panel: TablePanel) -> None:
    """Each column's part of the page goes by its longest text."""
    page = document.sections[0]
    lines = [panel.header, *(line for lines in panel.sections.values() for line in lines)]
    lengths = [min(max(map(len, cells)), _LONGEST_UNWRAPPED) + _PADDING for cells in zip(*lines, strict=True)]
    lengths[0] = max(lengths[0], _LONGEST_UNWRAPPED * 2 // 3)  # for the headings and the totals
    table.autofit = False
    for column, length in zip(table.columns, lengths, strict=True):
        column.width = Emu(((page.page_width or 0) - 2 * _MARGIN) * length // sum(lengths))


def _add_row(table: Table, texts: Sequence[str], spans: Sequence[int] = (), is_bold: bool = False) -> _Row:
    row, first = table.add_row(), 0
    cells = row.cells
    for text, span in zip(texts, spans or [1] * len(texts), strict=True):
        [paragraph] = cells[first].merge(cells[first + span - 1]).paragraphs if span > 1 else cells[first].paragraphs
        paragraph.style = _TEXT
        paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER if first else WD_ALIGN_PARAGRAPH.LEFT
        paragraph.add_run(_printable(text)).bold = is_bold or None
        first += span
    return row


def _add_rule(cell: _Cell, edge: str) -> None:
    """python-docx has no call for a border."""
    properties = cell._tc.get_or_add_tcPr()
    if (borders := properties.find(qn("w:tcBorders"))) is None:
        properties.append(borders := OxmlElement("w:tcBorders"))
    borders.append(OxmlElement(f"w:{edge}", {qn("w:val"): "single", qn("w:sz"): "6"}))


def _printable(text: str) -> str:
    """XML cannot hold most control characters."""
    return re.sub(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]", " ", text)
