"""Builds the report in which `tune` tells the user about the sample and the tuned lanes."""
