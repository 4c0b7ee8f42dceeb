import numpy as np
import pandas as pd
import pytest

TOWNS = {"10115": "berlin", "20095": "hamburg", "80331": "munich", "50667": "cologne", "04109": "leipzig"}


@pytest.fixture(scope="session")
def true_orders():
    """Return a synthetic table of 900 orders, with no faults and no time column.

    An order's postcode determines its town. Its size and its town decide, with some noise, whether it is late.
    """
    rng = np.random.default_rng(0)
    size, zips = rng.normal(50, 10, 900).round(1), rng.choice(list(TOWNS), 900)
    frame = pd.DataFrame({"size": size, "weight": (2 * size + rng.normal(0, 2, 900)).round(1), "zip": zips})
    frame = frame.assign(
        town=frame.zip.map(TOWNS), carrier=rng.choice(["Express Freight", "Rail Cargo", "Barges"], 900)
    )
    return frame.assign(
        late=np.where(size + 8 * (frame.town == "munich") + rng.normal(0, 3, 900) > 56, "late", "on time")
    )


@pytest.fixture(scope="session")
def orders(true_orders):
    """Return a copy of the table `true_orders` with faults in it.

    The faults are sizes and weights that are 1,000 times too large, empty cells, typos, wrong towns, postcodes of the
    wrong form, and cells that are swapped between two columns.
    """
    dirty = true_orders.copy()
    dirty.loc[5::40, ["size", "weight"]] *= 1000
    dirty.loc[7::15, "weight"] = np.nan
    dirty.loc[11::90, "town"] = None
    dirty.loc[13::90, "town"] = [f"atlantis {n}" for n in range(10)]
    dirty.loc[23::200, "zip"] = "unknown"
    for row in range(17, 900, 60):
        word = dirty.carrier[row]
        dirty.loc[row, "carrier"] = word[: row % 5] + "q" + word[row % 5 + 1 :]
    dirty.loc[19::180, ["town", "carrier"]] = dirty.loc[19::180, ["carrier", "town"]].to_numpy()
    return dirty
