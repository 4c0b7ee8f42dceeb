"""The steps that need a model of time, the other columns and the other sensors, and the parts of those models."""
