"""Cleaning steps for tables whose rows are independent of each other, so that their order does not matter.

Most of the steps prepare a table for a machine-learning model. They are the primitives in Table 1 of the paper on SAGA
(Siddiqi, Kern and Boehm, 2023).
"""
