"""Running a lane on a batch. `cleaning.py` has the stages in order."""
