"""`python main.py SUBCOMMAND` is the same program as the installed `hmp-jax SUBCOMMAND`."""

import sys

from hmp_jax.cli import main

if __name__ == "__main__":
    sys.exit(main())
