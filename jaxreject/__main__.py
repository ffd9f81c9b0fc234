"""`python -m jaxreject`."""

import sys

from jaxreject.cli import main

if __name__ == "__main__":
    sys.exit(main())
