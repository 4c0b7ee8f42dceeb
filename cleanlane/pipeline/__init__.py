"""Runs a lane on a batch, and produces the batch's change log.

`cleaning.py` has the stages in order.
"""
