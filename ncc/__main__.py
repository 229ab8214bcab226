"""`python -m ncc` is the `ncc` command."""

import sys

from ncc.cli import main

if __name__ == "__main__":
    sys.exit(main())
