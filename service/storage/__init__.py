"""The data folder: its database, the results in it, and the sensors' state."""
