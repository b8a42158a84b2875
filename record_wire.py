"""Record live traffic, report on a recording offline, compare two, or serve one over HTTP."""

import sys

from adapter_tools.cli import record_wire as main

if __name__ == "__main__":
    sys.exit(main())
