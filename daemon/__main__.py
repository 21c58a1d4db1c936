"""`python -m offnominal.daemon` runs the command line."""

from offnominal.daemon.cli import main

main()
