"""The command line, for the processes that cleanlane starts itself."""

from service.cli import main

main()
