"""The search for good sequences of cleaning steps, and for the settings of those steps."""
