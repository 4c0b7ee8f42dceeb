"""Formulas and small numerical models of queueing theory, written as pure functions of numbers.

Times are in seconds, and rates are in jobs per second.
"""
