"""Record live traffic, report on a recording offline, or show what moved between two."""

import sys

from adapter_tools.cli.wire import main

if __name__ == "__main__":
    sys.exit(main())
