"""Builds the tables and pictures in the tuner's report that show how each lane did on the test set."""

import io
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cleanlane.schema.model import Schema
from cleanlane.steps.faults import FAULTS
from cleanlane.steps.series import runs
from cleanlane.tuning.objectives.assessment import Assessment
from cleanlane.tuning.objectives.base import Pipeline
from cleanlane.tuning.objectives.folds import NO_FAULT, ValidationSet
from cleanlane.tuning.report.page import ReportSection, percent

_ROWS_AROUND = 20  # A picture shows so many readings on either side of a fault.
_SIGMAS_SHOWN = 4  # A picture reaches so many standard deviations beyond the true values.
_COLOURS = {"fast": "#E69F00", "balanced": "#009E73", "thorough": "#0072B2"}  # Okabe and Ito's
_MARKERS = "x+o"  # the slowest lane gets the last


@dataclass(frozen=True)
class FaultReport:
    """Builds the report's tables and pictures of how well each lane repaired the faults in the test set.

    `pipelines` and `assessments` are keyed by the lane's name, with the fastest lane first.
    """

    schema: Schema
    test_set: ValidationSet
    pipelines: dict[str, Pipeline]
    assessments: dict[str, Assessment]

    def sections(self, measure: str) -> list[ReportSection]:
        """Return the report's tables of the error that each lane leaves, by kind of fault and by column.

        `measure` is the heading for that error. If the user gave the true values, only the table by column is returned,
        because real faults have no known kinds.
        """
        if self.test_set.fold.sample.has_truth:  # real faults have no kinds
            return [self._by_column(measure)]
        return [self._by_fault(), self._by_column(measure)]

    def _by_fault(self) -> ReportSection:
        of_lanes = [assessment.by_fault() for assessment in self.assessments.values()]
        rows = []
        for fault in FAULTS:
            label = fault.name if fault.is_taught else f"{fault.name} (not trained on)"
            rows.append([label, *(percent(shares[fault.name]) for shares in of_lanes)])
        headings = ["fault", *(f">{lane}" for lane in self.assessments)]
        return ReportSection("Error left by kind of planted fault", headings, rows)

    def _by_column(self, measure: str) -> ReportSection:
        failures = {lane: assessment.by_column() for lane, assessment in self.assessments.items()}
        faulty_share = self.test_set.fold.sample.faulty_share
        rows = []
        for line, column in enumerate(self.schema.measurements):
            for lane in self.pipelines:
                about = [column.name, percent(faulty_share[line])] if lane == "fast" else ["", ""]
                rows.append([*about, lane, percent(failures[lane][line]), self._active_steps(lane, line)])
        return ReportSection("Columns", ["column", ">faulty in the sample", "lane", f">{measure}", "steps"], rows)

    def _active_steps(self, lane: str, line: int) -> str:
        """Return a text that lists a lane's steps that acted on one column, with their settings for that column.

        `line` is the column's index among the measurements.
        """
        columns = len(self.schema.measurements)
        described = []
        for step, repairs in zip(self.pipelines[lane], self.assessments[lane].repairs, strict=True):
            if repairs[line]:
                settings = [f"{name} {np.full(columns, getattr(step, name))[line]:g}" for name in step.ranges()]
                described.append(f"{step.name} ({', '.join(settings)})" if settings else step.name)
        return ", ".join(described)

    def pictures(self) -> Iterator[tuple[str, str]]:
        """Yield a caption and an SVG plot for each kind of planted fault, which shows how the lanes repaired it.

        Each plot shows the case in which the error left by `thorough` is the median for that kind.
        """
        test_set = self.test_set
        error_left = test_set.loss(self.assessments["thorough"].values).ravel()
        kinds = np.where(np.isnan(test_set.truth), NO_FAULT, test_set.kinds).ravel()
        first, lengths = runs(np.diff(kinds, prepend=NO_FAULT - 1) != 0)
        mean_errors = np.add.reduceat(error_left, first) / lengths
        for kind, fault in enumerate(FAULTS):
            cases = np.flatnonzero((kinds[first] == kind) & (lengths >= fault.shortest))
            if not len(cases):
                continue
            median_case = cases[np.argsort(mean_errors[cases])[len(cases) // 2]]
            line, row = divmod(int(first[median_case]), len(test_set.dirty))
            caption = f"{fault.name.capitalize()} in {self.schema.measurements[line].name}"
            yield caption, self._picture(line, row, row + int(lengths[median_case]))

    def _picture(self, line: int, start: int, stop: int) -> str:
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        sample = self.test_set.fold.sample
        timeline = self.test_set.dirty.timeline
        first_row = max(start - _ROWS_AROUND, timeline.first[start])
        stop_row = min(stop + _ROWS_AROUND, timeline.last[start] + 1)
        rows = np.arange(first_row, stop_row)
        truth = sample.series.values[line, self.test_set.rows[rows]]
        dirty = self.test_set.dirty.values[line, rows]
        # A slip by a thousand would flatten everything else, so what is far out is drawn at the edge.
        reach = _SIGMAS_SHOWN * sample.sigma[line]
        low, high = np.nanmin(truth) - reach, np.nanmax(truth) + reach

        figure = Figure(figsize=(5.2, 2.1))
        axes = figure.add_axes((0.13, 0.2, 0.85, 0.66), xlabel="readings from the start of the fault")
        axes.plot(rows - start, truth, color="#bbbbbb", linewidth=3, label="true")
        axes.plot(rows - start, np.clip(dirty, low, high), "k.", markersize=4, label="as sent")
        markers = _MARKERS[-len(self.assessments) :]
        for (lane, assessment), marker in zip(self.assessments.items(), markers, strict=True):
            cleaned = assessment.values[line, rows]
            repairs = np.clip(np.where(cleaned == dirty, np.nan, cleaned), low, high)
            axes.plot(rows - start, repairs, marker, color=_COLOURS[lane], ms=5, mfc="none", label=lane)
        axes.legend(ncols=5, frameon=False, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0, fontsize=8)
        axes.locator_params(nbins=4)

        file = io.StringIO()
        with rc_context({"svg.fonttype": "none"}):
            figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
        document = file.getvalue()
        return document[document.index("<svg") :]  # without the XML prologue, to go inside a page
