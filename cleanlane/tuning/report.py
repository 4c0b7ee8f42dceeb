"""The tuner's report: its tables, for the terminal too, and a page of HTML that needs no other file."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from html import escape
from typing import Any

PLANTED = "planted error left"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 68rem; margin: 2rem auto; padding: 0 1rem; color: #222; }
table { border-collapse: collapse; display: block; overflow-x: auto; }
th, td { padding: .25rem .8rem .25rem 0; border-bottom: 1px solid #ddd; text-align: left; vertical-align: top; }
.figure { text-align: right; white-space: nowrap; }
figure { display: inline-block; margin: 0 1rem 1rem 0; max-width: 100%; } svg { max-width: 100%; height: auto; }
"""


@dataclass(frozen=True)
class Section:
    """A table. A heading that starts with ">" is of a column of figures."""

    title: str
    headings: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Report:
    """What the tuner has to say of a stream. The first section is of its lanes."""

    title: str
    method: str  # how the figures were made
    sections: list[Section]
    facts: dict[str, Any] = field(default_factory=dict)  # the same, for programs
    pictures: Callable[[], Iterable[tuple[str, str]]] = tuple  # each a caption and SVG, drawn only for the page
    measure: str = PLANTED  # what its F is, as a heading

    def html(self) -> str:
        """The page."""
        title = escape(f"cleanlane: {self.title}")
        figures = [
            f"<figure><figcaption>{escape(caption)}</figcaption>{svg}</figure>" for caption, svg in self.pictures()
        ]
        about = "<h2>Repairs</h2><p>For each kind of planted fault, the case of median error on the thorough lane.</p>"
        return (
            f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>{title}</title>'
            f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style><h1>{title}</h1>'
            f"<p>{escape(self.method)}</p>{''.join(map(_table, self.sections))}"
            f"{about * bool(figures)}{''.join(figures)}</html>\n"
        )


def percent(share: float | None) -> str:
    """A share for a table; empty if there is none."""
    return "" if share is None else f"{share:.1%}"


def _table(section: Section) -> str:
    styles = [' class="figure"' * heading.startswith(">") for heading in section.headings]

    def row(tag: str, cells: list[str]) -> str:
        styled = zip(styles, cells, strict=True)
        return "<tr>" + "".join(f"<{tag}{style}>{escape(cell)}</{tag}>" for style, cell in styled)

    head = row("th", [heading.lstrip(">") for heading in section.headings])
    return f"<h2>{section.title}</h2><table>{head}{''.join(row('td', cells) for cells in section.rows)}</table>"
