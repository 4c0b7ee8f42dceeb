"""Learning the limits of the tests from a sample that has no labels and may be dirty."""
