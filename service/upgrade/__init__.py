"""The migrations that finish the jobs, and convert the sensor state, that an earlier release has left behind.

They run once, before the service accepts any batch.
"""
