"""Runs the command line as `python -m service`, which is how cleanlane starts its own subprocesses."""

from service.cli import main

main()
