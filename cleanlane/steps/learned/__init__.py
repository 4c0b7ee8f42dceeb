"""The cleaning steps that learn a model of time, of the other columns and of the other sensors, and their parts.

All four steps build on a vector autoregression, which predicts each column from the recent readings of all columns.
`fill_by_model` and `outlier_by_model` use that model alone.

`fault_by_trees` uses rules to find runs of readings that may be faults, describes each run by features, and lets
boosted trees decide. `fill_by_trees` fills gaps by the autoregression, describes each missing cell by features, and
lets trees correct the fill. Both train on artificial faults that are planted in folds (thirds) of the tuning sample.
"""
