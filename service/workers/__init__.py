"""Worker processes: what they do with a job, and how their parent keeps them running."""
