"""The tests that health runs on each reading. Each file has one, and `health/judge.py` calls them in turn."""
