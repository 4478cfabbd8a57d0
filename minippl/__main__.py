"""`python -m minippl` is the same as `minippl`."""

import sys

from minippl.cli import main

if __name__ == "__main__":
    sys.exit(main())
