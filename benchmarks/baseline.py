"""The script that an engineer would write without cleanlane: pandas, and a Hampel filter."""

import io

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

_MAD_TO_SIGMA = 1.4826  # for normal noise


def hampel(columns: pd.DataFrame) -> pd.DataFrame:
    """Blank what is over three robust sigmas from the median of seven readings, and interpolate."""
    whole = columns.interpolate(limit_direction="both").to_numpy(na_value=0)
    around = sliding_window_view(np.pad(whole, [(3, 3), (0, 0)], mode="reflect"), 7, axis=0)
    centre = np.median(around, axis=2)
    sigma = _MAD_TO_SIGMA * np.median(np.abs(around - centre[:, :, None]), axis=2)
    return columns.where(np.abs(whole - centre) <= 3 * sigma).interpolate(limit_direction="both")


def pandas_script(body: bytes, measurements: list[str], key: str | None) -> str:
    """CSV in, CSV out. Without a key it takes the batch for one series, which is less work."""
    frame = pd.read_csv(io.BytesIO(body))
    values = frame[measurements].astype(float)
    if key:
        frame[measurements] = pd.concat(hampel(part) for _, part in values.groupby(frame[key]))
    else:
        frame[measurements] = hampel(values)
    return frame.to_csv(index=False)
