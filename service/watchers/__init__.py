"""Watchers follow the batches by their events or by the log of results. The path of a batch imports no watcher."""
