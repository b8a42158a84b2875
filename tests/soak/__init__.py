"""The slow tests: ADAPTER_SOAK=1 python3 -m unittest discover -s tests/soak -t ."""

import os
import unittest

soak = unittest.skipUnless(os.environ.get("ADAPTER_SOAK") == "1", "slow; set ADAPTER_SOAK=1 to run it")
