"""Runs the quality-control tools SaQC and ioos_qc, as rivals of cleanlane on data with real faults.

Each tool is set up for each sensor and column from its sample, by rules that are the same for every data set. Both
tools leave most thresholds to the operator, so the rules that take them from the sample are ours.

Among 36 setups of SaQC and 72 of ioos_qc, these two are within 0.01 of the best mean F1 on the real faults. That choice
saw the labels, which favours the tools. An operator who knows the site may still do better.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from saqc import BAD, SaQC

Mask = NDArray[np.bool_]

RANGE_MARGIN = 2  # standard deviations: ioos_qc's usage guide has "min - std * 2"
USUAL = 0.997  # the three-sigma rule as a quantile, since steps and spikes are far from normal
RARE = 0.001  # a quantile near the sample's extreme, which one fault does not set
SAFETY_FACTOR = 3  # how much flatter than the sample a signal must be, as in the spike test of `rules`
SHORTEST_FLAT_LINE = 5  # readings: a sound sensor may repeat itself a few times, though its sample never did
ATTENUATION_WINDOW = 96  # readings: a day at 15 minutes, as ioos_qc's example takes a tidal day
LOF_NEIGHBOURS = 20  # from SaQC's outlier cookbook
LOF_THRESHOLD = 1.5  # from SaQC's outlier cookbook


class UnlabelledCase(Protocol):
    """The parts of a data set from `real_faults.py` that SaQC and ioos_qc may see, which exclude its labels.

    `text` has the cells as published, and `values` has the measurements as numbers. `sensor` names each row's sensor,
    and `in_sample` marks the rows from which the thresholds are taken.
    """

    text: pd.DataFrame
    values: pd.DataFrame
    sensor: pd.Series
    in_sample: pd.Series


def by_saqc(case: UnlabelledCase) -> pd.DataFrame:
    """Return a boolean table of the cells that SaQC flags by `flagConstants`, `flagRange` or `flagUniLOF`.

    The first two tests take `flat_line_length` and `gross_range` from the sample. `flagUniLOF` is the test of SaQC's
    outlier cookbook, with the settings that the cookbook starts from. It learns nothing from the sample, and sees the
    whole series.

    Those settings are passed explicitly. Without `thresh`, SaQC 2.9.1 estimates a cutoff, and raises IndexError on the
    data set "pump".
    """
    return _for_each_series(case, _saqc_doubts)


def by_ioos_qc(case: UnlabelledCase) -> pd.DataFrame:
    """Return a boolean table of the cells that any of five QARTOD tests in ioos_qc calls suspect or failed.

    The first four tests are those of ioos_qc's water level example, and the fifth is that of its example on biofouling.
    Each test flags the following:

    gross range         a value outside the `gross_range` of the sample
    spike               a value further from the mean of its two neighbours than 99.7% of the sample
    rate of change      a change that is faster than 99.7% of the sample's changes
    flat line           `flat_line_length` readings within half of the sample's resolution
    attenuated signal   a standard deviation over 96 readings under a third of the sample's 0.1% quantile of it
    """
    return _for_each_series(case, _ioos_qc_doubts)


def gross_range(sample: pd.Series) -> tuple[float, float]:
    """Return the lowest and highest acceptable value: the sample's range, widened by two standard deviations each way.

    ioos_qc's usage guide adds only half a standard deviation at the top, which doubts more sound readings here. SaQC's
    documentation gives no rule, so SaQC gets the same range.
    """
    margin = RANGE_MARGIN * sample.std()
    return sample.min() - margin, sample.max() + margin


def flat_line_length(sample: pd.Series) -> int:
    """Return how many equal readings in a row count as a flat line, judging by a sensor's sample.

    The length is three times the 99.9% quantile of the sample's runs of equal values, and at least five. ioos_qc's
    example has a fixed three hours, which suits neither a coarse sensor nor one that reads every second.
    """
    run_ids = (sample != sample.shift()).cumsum()
    long_run = run_ids.value_counts().quantile(1 - RARE)
    return max(int(SAFETY_FACTOR * long_run), SHORTEST_FLAT_LINE)


def _saqc_doubts(readings: pd.Series, sample: pd.Series) -> Mask:
    low, high = gross_range(sample)
    length = flat_line_length(sample)
    qc = SaQC(readings.to_frame("value"))
    qc = qc.flagConstants("value", window=length, min_periods=length, thresh=0)
    qc = qc.flagRange("value", min=low, max=high)
    qc = qc.flagUniLOF("value", n=LOF_NEIGHBOURS, thresh=LOF_THRESHOLD)
    return (qc.flags["value"] == BAD).to_numpy()


def _ioos_qc_doubts(readings: pd.Series, sample: pd.Series) -> Mask:
    from ioos_qc import qartod  # imported here, so that a timed run of SaQC does not wait for it

    values = readings.to_numpy()
    times = readings.index.to_numpy()

    seconds = sample.index.to_series().diff().dt.total_seconds()
    interval = int(seconds.median())
    spikes = (sample - (sample.shift(1) + sample.shift(-1)) / 2).abs()
    rates = sample.diff().abs() / seconds
    resolution = sample.drop_duplicates().sort_values().diff().min()
    flat_seconds = (flat_line_length(sample) - 1) * interval
    least_deviation = sample.rolling(ATTENUATION_WINDOW).std().quantile(RARE) / SAFETY_FACTOR

    # Suspect and failed both count as doubted, so one threshold serves for the two.
    flags = [
        qartod.gross_range_test(values, fail_span=gross_range(sample)),
        qartod.spike_test(values, suspect_threshold=spikes.quantile(USUAL)),
        qartod.rate_of_change_test(values, times, threshold=rates.quantile(USUAL)),
        qartod.flat_line_test(
            values, times, suspect_threshold=flat_seconds, fail_threshold=flat_seconds, tolerance=resolution / 2
        ),
        qartod.attenuated_signal_test(
            values,
            times,
            suspect_threshold=least_deviation,
            fail_threshold=least_deviation,
            test_period=ATTENUATION_WINDOW * interval,
            min_obs=ATTENUATION_WINDOW,
        ),
    ]
    return np.isin(qartod.qartod_compare(flags), [qartod.QartodFlags.SUSPECT, qartod.QartodFlags.FAIL])


def _for_each_series(case: UnlabelledCase, doubts: Callable[[pd.Series, pd.Series], Mask]) -> pd.DataFrame:
    """Call `doubts` on each column of each sensor, and return a boolean table of the cells that it marks.

    `doubts` is given all the readings of the series and its sample, both indexed by time. Gaps are left out, since
    ioos_qc takes a lone reading among gaps for a flat line.
    """
    values = case.values
    in_sample = case.in_sample.to_numpy()
    times = _times(case)
    doubted = pd.DataFrame(False, index=values.index, columns=values.columns)
    for _, table in values.groupby(case.sensor):
        for name, column in table.items():
            known = column.dropna()
            own_times = times[known.index]
            repeats = own_times.to_series().groupby(level=0).cumcount().to_numpy()  # SaQC needs distinct times
            readings = known.set_axis(own_times + pd.to_timedelta(repeats, unit="s"))
            doubted.loc[known.index, name] = doubts(readings, readings[in_sample[known.index]])
    return doubted


def _times(case: UnlabelledCase) -> pd.DatetimeIndex:
    text = case.text["time"]
    counts_seconds = text.str.isdigit().all()
    return pd.DatetimeIndex(pd.to_datetime(text.astype(int), unit="s") if counts_seconds else text)
