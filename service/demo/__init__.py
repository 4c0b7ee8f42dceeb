"""Generates the synthetic sensor data that `cleanlane demo` and `cleanlane sample` use."""
