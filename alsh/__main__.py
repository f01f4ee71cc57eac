"""`python -m alsh` is the `alsh` command."""

import sys

from alsh.cli import main

if __name__ == "__main__":
    sys.exit(main())
