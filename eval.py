"""The same as `focusjax eval`."""

import sys

from focusjax.apps.cli.app import main

if __name__ == "__main__":
    main(["eval", *sys.argv[1:]])
