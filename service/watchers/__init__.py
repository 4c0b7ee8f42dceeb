"""Holds the watchers, which follow finished batches to keep metrics, report status and have batches cleaned again.

A watcher learns of batches from events, or from the log of results. The code that cleans and delivers a batch imports
no watcher.
"""
