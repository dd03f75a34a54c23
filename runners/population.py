"""`python runners/population.py` is `refpop train`."""

import sys

from refpop.runners.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
