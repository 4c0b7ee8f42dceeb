"""Compares a linear model's test scores on dirty data, after standard preprocessing, and after cleanlane's search.

Run it with `python -m benchmarks.models [--budget SECONDS] [SET ...]`.

The score in the SAGA paper is printed too. The search for a cleaning pipeline sees only the training rows.
"""

import argparse
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import cleanlane
from benchmarks.common import shared_file
from cleanlane.tuning.models.task import linear_model


class DataSet(NamedTuple):
    """A machine-learning data set's target column, and the test score that the SAGA paper reports for the set."""

    target: str
    paper_score: float


SETS = {
    "animal": DataSet(target="class", paper_score=0.86),
    "eeg": DataSet(target="Eye", paper_score=0.68),
    "puma": DataSet(target="class", paper_score=0.57),
    "cancer": DataSet(target="TARGET_deathRate", paper_score=0.52),
    "housing": DataSet(target="SalePrice", paper_score=0.87),
}


def read(name: str) -> pd.DataFrame:
    """Return the named machine-learning table. Only empty cells and "NA" count as missing, so "None" stays a word."""
    return pd.read_csv(
        shared_file(f"data/ml/{name}.csv"), encoding="latin-1", keep_default_na=False, na_values=["", "NA"]
    )


def splits(name: str) -> Iterator[list[pd.DataFrame]]:
    """Yield the training rows and the test rows of each split of the named data set.

    The sets "animal" and "eeg" have one split, made by SAGA's authors. The others get five random splits of 70% to 30%.
    """
    if name in ("animal", "eeg"):
        yield [read(f"{name}/{part}") for part in ("train", "test")]
    else:
        yield from (train_test_split(read(name), test_size=0.3, random_state=seed) for seed in range(5))


def by_hand(is_classification: bool) -> Any:
    """Return the baseline: an unfitted scikit-learn pipeline of standard preprocessing and a linear model.

    The pipeline fills numbers with the median and scales them, and one-hot encodes categories with the rare ones
    grouped. Cross-validation chooses the model's regularisation.
    """
    for_numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    for_categories = OneHotEncoder(min_frequency=10, handle_unknown="infrequent_if_exist")
    columns = make_column_transformer(
        (for_numbers, make_column_selector(dtype_include="number")),
        (for_categories, make_column_selector(dtype_exclude="number")),
    )
    logistic = GridSearchCV(LogisticRegression(max_iter=300), {"C": np.logspace(-2, 2, 5)}, cv=3)
    return make_pipeline(columns, logistic if is_classification else RidgeCV(np.logspace(-2, 4, 13)))


def scores(train: pd.DataFrame, test: pd.DataFrame, target: str, budget: float) -> tuple[float, float, float]:
    """Return a linear model's test scores on one split: with no cleaning, with the baseline's, and with cleanlane's.

    A score is an accuracy or an R². cleanlane searches for its cleaning pipeline for `budget` seconds.
    """
    X, y = train.drop(columns=target), train[target]
    X_test, y_test = test.drop(columns=target), test[target]
    search = cleanlane.CleaningSearchCV(budget=budget, random_state=0).fit(X, y)
    print(f"  {search.best_pipeline_}; {search.pipelines_.evaluated} evaluated", flush=True)
    unclean = cleanlane.fit_pipeline([], train, target)
    dirty = linear_model(getattr(search, "classes_", None)).fit(unclean.rows.drop(columns=target).to_numpy(), y)
    return (
        dirty.score(cleanlane.apply_pipeline(unclean, X_test).to_numpy(), y_test),
        by_hand(is_classifier(search)).fit(X, y).score(X_test, y_test),
        search.score(X_test, y_test),
    )


def main() -> None:
    """Print each chosen data set's test scores, as means over its splits, beside the score in the SAGA paper."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--budget", type=float, default=60)
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # the dirty model does not converge
    for name in options.sets:
        target, paper = SETS[name]
        by_split = np.array([scores(train, test, target, options.budget) for train, test in splits(name)])
        dirty, hand, ours = by_split.T
        lead = ours - hand
        print(
            f"{name}: dirty {dirty.mean():.3f}, by hand {hand.mean():.3f}, cleanlane {ours.mean():.3f}, "
            f"the paper {paper:.2f}; lead over by hand {lead.min():+.3f} to {lead.max():+.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
