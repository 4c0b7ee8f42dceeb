"""Defines the tuner's report, and renders it as a self-contained page of HTML.

The report's tables are also printed in the terminal.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from html import escape
from typing import Any

# Headings for F.
ERROR_LEFT = "error left"
PLANTED_ERROR_LEFT = "planted error left"

_ABOUT_FIGURES = "<h2>Repairs</h2><p>For each kind of planted fault, the case of median error on the thorough lane.</p>"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 68rem; margin: 2rem auto; padding: 0 1rem; color: #222; }
table { border-collapse: collapse; display: block; overflow-x: auto; }
th, td { padding: .25rem .8rem .25rem 0; border-bottom: 1px solid #ddd; text-align: left; vertical-align: top; }
.figure { text-align: right; white-space: nowrap; }
figure { display: inline-block; margin: 0 1rem 1rem 0; max-width: 100%; } svg { max-width: 100%; height: auto; }
@media (max-width: 600px) {
  tr:has(th) { display: none; }
  tbody, tr { display: block; } tr { padding: .4rem 0; border-bottom: 1px solid #ddd; }
  td, td.figure { display: flex; gap: .6rem; padding: 0; border: 0; text-align: left; overflow-wrap: anywhere; }
  td::before { content: attr(data-heading); flex: 0 0 40%; color: #666; white-space: normal; }
}
"""


@dataclass(frozen=True)
class ReportSection:
    """One titled table of the tuner's report.

    A heading that starts with ">" marks a column of figures, which is aligned to the right.
    """

    title: str
    headings: list[str]
    rows: list[list[str]]


@dataclass(frozen=True, kw_only=True)
class Report:
    """The tuner's report on one stream, with its tables, pictures and warnings.

    In a finished report, the first section is the table of the stream's lanes.
    """

    title: str = ""
    method: str  # how the figures were made
    sections: list[ReportSection]
    facts: dict[str, Any] = field(default_factory=dict)  # the results in a form that programs can read
    # A function that gives a caption and an SVG for each picture. It is called only when the page of HTML is made.
    pictures: Callable[[], Iterable[tuple[str, str]]] = tuple
    shape: str = ""  # a description of the time, the key and the shape that were found in the sample
    warnings: list[str] = field(default_factory=list)
    measure: str = PLANTED_ERROR_LEFT  # the heading for F, which says what error it measures

    def html(self) -> str:
        """Return the report as a self-contained page of HTML, with its pictures drawn as inline SVG."""
        title = escape(f"cleanlane: {self.title}")
        figures = [
            f"<figure><figcaption>{escape(caption)}</figcaption>{svg}</figure>" for caption, svg in self.pictures()
        ]
        notes = [self.shape, *(f"Warning: {warning}" for warning in self.warnings), self.method]
        paragraphs = "".join(f"<p>{escape(note)}</p>" for note in notes if note)
        about_figures = _ABOUT_FIGURES if figures else ""
        return (
            f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>{title}</title>'
            f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style><h1>{title}</h1>'
            f"{paragraphs}{''.join(map(_table, self.sections))}"
            f"{about_figures}{''.join(figures)}</html>\n"
        )


def percent(share: float | None) -> str:
    """Format a share as a percentage with one decimal, or return an empty string for None."""
    return "" if share is None else f"{share:.1%}"


def _table(section: ReportSection) -> str:
    styles = [
        f' data-heading="{escape(heading.removeprefix(">"))}"' + ' class="figure"' * heading.startswith(">")
        for heading in section.headings
    ]

    def row(tag: str, cells: list[str]) -> str:
        styled = zip(styles, cells, strict=True)
        return "<tr>" + "".join(f"<{tag}{style}>{escape(cell)}</{tag}>" for style, cell in styled)

    head = row("th", [heading.lstrip(">") for heading in section.headings])
    return f"<h2>{section.title}</h2><table>{head}{''.join(row('td', cells) for cells in section.rows)}</table>"
