"""The steps that use a model of time, of the other columns and of the other sensors, and the parts of those models.

`fault_by_trees` finds candidates by rules, describes each by features, and lets boosted trees decide.
`fill_by_trees` fills by the autoregression, describes each missing cell by features, and lets trees correct the fill.
Both train on faults that are planted in folds of the sample.
"""
