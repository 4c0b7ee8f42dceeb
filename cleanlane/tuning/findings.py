"""What the exams showed of each lane, as tables and pictures for the report."""

import io
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cleanlane.steps.faults import FAULTS, Fault
from cleanlane.steps.series import runs
from cleanlane.tables.schema import Schema
from cleanlane.tuning.assessment import Assessment
from cleanlane.tuning.objective import Pipeline
from cleanlane.tuning.report import Section, percent

_AROUND = 20  # rows shown on either side of a fault
_COLOURS = {"fast": "#E69F00", "balanced": "#009E73", "thorough": "#0072B2"}  # Okabe and Ito's


@dataclass(frozen=True)
class Findings:
    """Each lane with its assessment."""

    schema: Schema
    pipelines: dict[str, Pipeline]
    lanes: dict[str, Assessment]

    def sections(self, measure: str) -> list[Section]:
        """The tables. `measure` is the heading for F. Real faults have no kinds."""
        faults = {name: found.by_fault() for name, found in self.lanes.items()}
        by_fault = [[_label(fault), *(percent(faults[name][fault.name]) for name in self.lanes)] for fault in FAULTS]
        return [
            *[Section("Error left by kind of planted fault", ["fault", *(f">{name}" for name in self.lanes)], by_fault)]
            * (self.lanes["fast"].exam.fold.sample.as_sent is None),
            Section("Columns", ["column", ">faulty in the sample", "lane", f">{measure}", "steps"], [*self._columns()]),
        ]

    def _columns(self) -> Iterator[list[str]]:
        """For each column and lane, the steps that acted on it, with its own settings."""
        failures = {name: found.by_column() for name, found in self.lanes.items()}
        screened = self.lanes["fast"].exam.fold.sample.screened
        for line, column in enumerate(self.schema.measurements):
            for name, pipeline in self.pipelines.items():
                steps = []
                for step, repairs in zip(pipeline, self.lanes[name].repairs, strict=True):
                    own = (f"{key} {np.full(len(screened), getattr(step, key))[line]:g}" for key in step.ranges())
                    steps += [f"{step.name} ({', '.join(own)})".removesuffix(" ()")] * bool(repairs[line])
                about = [column.name, percent(screened[line])] if name == "fast" else ["", ""]
                yield [*about, name, percent(failures[name][line]), ", ".join(steps)]

    def pictures(self) -> Iterator[tuple[str, str]]:
        """For each kind of fault, a caption and the case of median error on the thorough lane."""
        best = self.lanes["thorough"]
        exam, left = best.exam, best.exam.loss(best.values).ravel()
        kinds = np.where(np.isnan(exam.truth), -1, exam.kinds).ravel()
        first, lengths = runs(np.diff(kinds, prepend=-2) != 0)
        errors = np.add.reduceat(left, first) / lengths
        for kind, fault in enumerate(FAULTS):
            if len(cases := np.flatnonzero((kinds[first] == kind) & (lengths >= fault.shortest))):
                case = cases[np.argsort(errors[cases])[len(cases) // 2]]
                line, row = divmod(int(first[case]), len(exam.dirty))
                caption = f"{fault.name.capitalize()} in {self.schema.measurements[line].name}"
                yield caption, self._picture(line, row, row + int(lengths[case]))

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


def _label(fault: Fault) -> str:
    return fault.name if fault.is_taught else f"{fault.name} (not trained on)"
