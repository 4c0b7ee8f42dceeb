"""Worker processes: what they do with a job, how their parent keeps them running, and which of them has which job."""
