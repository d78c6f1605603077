"""The same as `focusjax train`."""

import sys

from focusjax.apps.cli.app import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
