"""The shape of the package: its names, what it imports, and what importing it costs."""

import ast
import subprocess
import sys
import unittest
from pathlib import Path

import adapters

ROOT = Path(__file__).parent.parent
LOWER = {"adapter_wire", "adapter_schema"}
MAY_IMPORT = {
    "adapter_schema/*.py": set(),
    "adapter_wire/**/*.py": {"adapter_schema"},
    "adapters.py": LOWER | {"adapter_tools"},  # the last for its __main__ guard alone
    "adapter_tools/**/*.py": LOWER | {"adapters"},
    "record_wire.py": LOWER | {"adapters", "adapter_tools"},
}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


class Package(unittest.TestCase):
    def test_the_public_names(self):
        expected = """ADAPTERS PROFILES Adapter AdapterError AnthropicCompatibleAdapter AsyncStream
            ChatRequest ChatResult CheckedRequest Delta Dialect Evidence HttpTransport Kind Message Observer
            OllamaChatAdapter OpenAICompatibleAdapter Operation Outcome Partial Profile Provenance Reason
            Reply Stream Tool ToolCall Transport
            __version__ from_env result settings_from_env validate"""
        self.assertEqual([name for name in adapters.__all__ if hasattr(adapters, name)], expected.split())

    def test_imports_run_one_way_and_need_only_the_standard_library(self):
        for pattern, allowed in MAY_IMPORT.items():
            for path in ROOT.glob(pattern):
                self.assertLessEqual(set(imported_by(path)) - sys.stdlib_module_names, allowed, path.name)

    def test_importing_and_making_an_adapter_loads_nothing_heavy(self):
        program = "import sys, adapters; adapters.OllamaChatAdapter('127.0.0.1'); print(*sys.modules)"
        loaded = subprocess.check_output([sys.executable, "-S", "-c", program], cwd=ROOT, text=True).split()
        heavy = {"asyncio", "http.client", "ssl", "adapter_tools", "adapter_schema"}
        self.assertEqual(heavy & set(loaded), set())
        self.assertIn("adapters", loaded)
