"""The sinks, which take each job's result to the log of results, and on to clients, databases and topics.

`delivery.py` describes the order of these steps.
"""
