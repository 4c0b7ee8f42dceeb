"""The records of jobs and their results, and the binary form in which they are sent and stored.

These records pass from the intake to the workers, and from the workers to the sinks.
"""
