"""The baseline of the benchmarks: a cleaning script with pandas and a Hampel filter, as an engineer would write it."""

import io

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

_MAD_TO_SIGMA = 1.4826  # turns a median absolute deviation into a standard deviation, for normal noise


def hampel(columns: pd.DataFrame) -> pd.DataFrame:
    """Return the columns with their outliers and gaps replaced by linear interpolation (a Hampel filter).

    An outlier lies more than three robust standard deviations from the median of the seven readings centred on it.
    """
    whole = columns.interpolate(limit_direction="both").to_numpy(na_value=0)
    around = sliding_window_view(np.pad(whole, [(3, 3), (0, 0)], mode="reflect"), 7, axis=0)
    centre = np.median(around, axis=2)
    sigma = _MAD_TO_SIGMA * np.median(np.abs(around - centre[:, :, None]), axis=2)
    return columns.where(np.abs(whole - centre) <= 3 * sigma).interpolate(limit_direction="both")


def pandas_script(body: bytes, measurements: list[str], key: str | None) -> str:
    """Clean the `measurements` columns of a CSV batch with the Hampel filter, and return the batch as CSV.

    `key` names the column that tells the sensors apart. With None, the whole batch is filtered as one series, which is
    less work.
    """
    frame = pd.read_csv(io.BytesIO(body))
    values = frame[measurements].astype(float)
    if key:
        frame[measurements] = pd.concat(hampel(part) for _, part in values.groupby(frame[key]))
    else:
        frame[measurements] = hampel(values)
    return frame.to_csv(index=False)
