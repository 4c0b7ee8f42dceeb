"""The search for pipelines and for their settings."""
