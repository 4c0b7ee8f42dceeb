"""Running a tuned pipeline on a batch: the history before it, the repairs, and their log."""
