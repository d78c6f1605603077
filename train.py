"""The same as `focusjax train`."""

import sys

from focusjax.cli.app import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
