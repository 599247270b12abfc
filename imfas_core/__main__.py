"""`python -m imfas_core` is the `imfas` command."""

from imfas_core.cli import main

main()
