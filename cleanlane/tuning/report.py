"""The tuner's report: its tables, for the terminal too, and a page of HTML that needs no other file."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

import numpy as np

from cleanlane.steps.faults import FAULTS
from cleanlane.steps.series import runs
from cleanlane.tuning.assessment import Assessment
from cleanlane.workspace.state import Stream

_AROUND = 20  # rows shown on either side of a fault
_COLOURS = {"fast": "#E69F00", "balanced": "#009E73", "thorough": "#0072B2"}  # Okabe and Ito's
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
    """What each lane did with faults that were planted in the last third of the sample, which it had not fitted."""

    stream: Stream
    rows: int
    lanes: dict[str, Assessment]

    def sections(self) -> list[Section]:
        """The tables."""
        lanes, faults = self.stream.lanes, {name: found.by_fault() for name, found in self.lanes.items()}
        overview = [
            [
                name,
                _percent(lane.failure),
                f"{self.lanes[name].harm:.2%}",
                f"{1000 * lane.seconds_per_batch:.3g} ms",
                ", ".join(step.name for step, _ in lane.stages),
            ]
            for name, lane in lanes.items()
        ]
        by_fault = [[fault.name, *(_percent(faults[name][fault.name]) for name in lanes)] for fault in FAULTS]
        timed = f">time for {lanes['fast'].batch_rows} rows"
        return [
            Section("Lanes", ["lane", ">error left", ">good cells changed", timed, "steps"], overview),
            Section("Error left by kind of fault", ["fault", *(f">{name}" for name in lanes)], by_fault),
            Section("Columns", ["column", ">faulty in the sample", "lane", ">error left", "steps"], [*self._columns()]),
        ]

    def html(self) -> str:
        """The page."""
        title = escape(f"cleanlane: {self.stream.name}")
        return (
            f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>{title}</title>'
            f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style><h1>{title}</h1>'
            f"<p>Tuned on {self.rows:,} rows. Faults were planted in the last third of them, and repaired by steps "
            "fitted on the rest. Error left is 0% for a perfect repair, and 100% for none.</p>"
            + "".join(map(_table, self.sections()))
            + "<h2>Repairs</h2><p>For each kind of planted fault, the case of median error on the thorough lane.</p>"
            + "".join(self._pictures())
            + "</html>\n"
        )

    def _columns(self) -> Iterator[list[str]]:
        """For each column and lane, the steps that acted on it, with its own settings."""
        failures = {name: found.by_column() for name, found in self.lanes.items()}
        screened = self.lanes["fast"].exam.fold.sample.screened
        for line, column in enumerate(self.stream.schema.measurements):
            for name, lane in self.stream.lanes.items():
                steps = []
                for (step, _), repairs in zip(lane.stages, self.lanes[name].repairs, strict=True):
                    own = (f"{key} {np.full(len(screened), getattr(step, key))[line]:g}" for key in step.ranges())
                    steps += [f"{step.name} ({', '.join(own)})".removesuffix(" ()")] * bool(repairs[line])
                about = [column.name, _percent(screened[line])] if name == "fast" else ["", ""]
                yield [*about, name, _percent(failures[name][line]), ", ".join(steps)]

    def _pictures(self) -> Iterator[str]:
        best = self.lanes["thorough"]
        exam, left = best.exam, best.exam.loss(best.values).ravel()
        kinds = np.where(np.isnan(exam.truth), -1, exam.kinds).ravel()
        first, lengths = runs(np.diff(kinds, prepend=-2) != 0)
        errors = np.add.reduceat(left, first) / lengths
        for kind, fault in enumerate(FAULTS):
            if len(cases := np.flatnonzero((kinds[first] == kind) & (lengths >= fault.shortest))):
                case = cases[np.argsort(errors[cases])[len(cases) // 2]]
                line, row = divmod(int(first[case]), len(exam.dirty))
                name = escape(self.stream.schema.measurements[line].name)
                picture = self._picture(line, row, row + int(lengths[case]))
                yield f"<figure><figcaption>{fault.name.capitalize()} in {name}</figcaption>{picture}</figure>"

    def _picture(self, line: int, start: int, stop: int) -> str:
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        exam = self.lanes["fast"].exam
        timeline = exam.dirty.timeline
        rows = np.arange(max(start - _AROUND, timeline.first[start]), min(stop + _AROUND, timeline.last[start] + 1))
        truth, dirty = exam.fold.sample.series.values[line, exam.rows[rows]], exam.dirty.values[line, rows]
        # A slip by a thousand would flatten everything else, so what is far out is drawn at the edge.
        reach = 4 * exam.fold.sample.sigma[line]
        low, high = np.nanmin(truth) - reach, np.nanmax(truth) + reach
        figure = Figure(figsize=(5.2, 2.1))
        axes = figure.add_axes((0.13, 0.2, 0.85, 0.66), xlabel="readings from the start of the fault")
        axes.plot(rows - start, truth, color="#bbbbbb", linewidth=3, label="true")
        axes.plot(rows - start, np.clip(dirty, low, high), "k.", markersize=4, label="as sent")
        for (name, found), marker in zip(self.lanes.items(), "x+o"[-len(self.lanes) :], strict=True):
            repairs = np.where(found.values[line, rows] == dirty, np.nan, found.values[line, rows])
            axes.plot(
                rows - start, np.clip(repairs, low, high), marker, color=_COLOURS[name], ms=5, mfc="none", label=name
            )
        axes.legend(ncols=5, frameon=False, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0, fontsize=8)
        axes.locator_params(nbins=4)
        with rc_context({"svg.fonttype": "none"}):
            figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None, "Creator": None})
        return text.getvalue()[text.getvalue().index("<svg") :]


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def _table(section: Section) -> str:
    styles = [' class="figure"' * heading.startswith(">") for heading in section.headings]

    def row(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(
            f"<{tag}{style}>{escape(cell)}</{tag}>" for style, cell in zip(styles, cells, strict=True)
        )

    head = row("th", [heading.lstrip(">") for heading in section.headings])
    return f"<h2>{section.title}</h2><table>{head}{''.join(row('td', cells) for cells in section.rows)}</table>"
