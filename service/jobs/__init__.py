"""The records that pass from intake to workers and sinks, and their stored form."""
