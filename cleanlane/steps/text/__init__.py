"""Steps that repair columns of text, both in a stream's lanes and in a table for a machine-learning model.

In this package a *word* is the whole text of a cell, even if it has spaces in it. The *sample* is the table that a step
was fitted on.
"""
