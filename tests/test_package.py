"""The shape of the package: its names, what it imports, and what importing it costs."""

import subprocess
import sys
import tomllib
import unittest
from pathlib import Path

import adapters
from tests.support.structure import LAYERS, Sources, undiscovered

ROOT = Path(__file__).parent.parent


def texts(*patterns):
    paths = (path for pattern in patterns for path in ROOT.glob(pattern))
    return {path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in paths}


class Package(unittest.TestCase):
    def test_the_public_names(self):
        expected = """ADAPTERS PROFILES Adapter AdapterError AnthropicCompatibleAdapter AsyncStream
            ChatRequest ChatResult CheckedRequest Delta Dialect Embeddings Evidence HttpTransport Kind
            Message Observer OllamaChatAdapter OpenAICompatibleAdapter Operation Outcome Partial Profile
            Provenance Reason Reply Stream TokenCount TokenLogprob Tool ToolCall Transport
            __version__ from_env result settings_from_env validate"""
        self.assertEqual([name for name in adapters.__all__ if hasattr(adapters, name)], expected.split())

    def test_importing_and_making_an_adapter_loads_nothing_heavy(self):
        program = "import sys, adapters; adapters.OllamaChatAdapter('127.0.0.1'); print(*sys.modules)"
        loaded = subprocess.check_output([sys.executable, "-S", "-c", program], cwd=ROOT, text=True).split()
        heavy = {"asyncio", "http.client", "ssl", "adapter_tools", "adapter_schema"}
        self.assertEqual(heavy & set(loaded), set())
        self.assertIn("adapters", loaded)


class Structure(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.sources = Sources(texts(*(layer + rest for layer in LAYERS for rest in (".py", "/**/*.py"))))

    def test_the_layers_are_what_the_wheel_has(self):
        build = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["hatch"]["build"]
        shipped = [name.removesuffix(".py") for name in build["targets"]["wheel"]["only-include"]]
        self.assertCountEqual(shipped, LAYERS)
        self.assertEqual({module.partition(".")[0] for module in self.sources.paths}, set(LAYERS))

    def test_there_is_no_import_cycle(self):
        self.assertEqual(self.sources.cycle(), [])

    def test_imports_go_down_the_layers_and_need_only_the_standard_library(self):
        self.assertEqual(self.sources.upward_imports(), [])

    def test_no_module_uses_a_private_member_of_another(self):
        self.assertEqual(self.sources.private_uses(), [])

    def test_only_what_is_heavy_is_imported_late(self):
        # One question on the command line should not wait for the probes and the recorder to load.
        start_up = ("adapter_tools/cli/__init__.py: an import by name", "adapter_tools/cli/ask.py:")
        found = [each for each in self.sources.late_imports() if not each.startswith(start_up)]
        self.assertEqual(found, [])

    def test_discovery_finds_every_test(self):
        # The released programs are run by the tests beside their folder.
        ours = {k: v for k, v in texts("tests/**/*.py").items() if not k.startswith("tests/released/0.1.0/")}
        self.assertEqual(undiscovered(ours), [])


class EachRuleCanFail(unittest.TestCase):
    def test_cycles(self):
        for back in (
            "from .a import A",
            "from . import a",
            "import adapter_wire.a",
            "def f():\n from adapter_wire import a",
            "if TYPE_CHECKING:\n from .a import A",
        ):
            cycle = Sources({"adapter_wire/a.py": "from .b import B", "adapter_wire/b.py": back}).cycle()
            self.assertEqual(set(cycle), {"adapter_wire.a", "adapter_wire.b"}, back)

    def test_a_cycle_through_a_package_that_nobody_names(self):
        files = {"p/a.py": "from .q.b import B", "p/q/b.py": "", "p/q/__init__.py": "from ..a import A"}
        self.assertEqual(set(Sources(files).cycle()), {"p.a", "p.q"})
        self.assertEqual(Sources(files | {"p/q/__init__.py": "from .b import B"}).cycle(), [])

    def test_upward_imports(self):
        for path, text, name in (
            ("adapter_wire/a.py", "if TYPE_CHECKING:\n from adapters import Adapter", "adapters"),
            ("adapter_schema/a.py", "import adapter_wire.faults", "adapter_wire.faults"),
            ("adapters.py", "def f():\n import adapter_tools", "adapter_tools"),
            ("adapter_tools/a.py", "import json, pydantic", "pydantic"),
        ):
            self.assertEqual(Sources({path: text}).upward_imports(), [f"{path}: {name}"])

    def test_private_members(self):
        owner = "class A:\n def _ask(self):\n  self._site = 1"
        for text, found in (
            ("from a import _helper", ["import _helper"]),
            ("import a\na._TABLE", ["a._TABLE"]),
            ("adapter._ask()", ["adapter._ask"]),
            ("adapter._site = 2", ["adapter._site"]),
            ("getattr(adapter, '_site')", ["adapter._site"]),
            ("class B(A):\n def f(self):\n  self._ask()", ["self._ask"]),
            ("class B:\n def f(self, adapter):\n  self._site = adapter._site", ["adapter._site"]),
            ("class B:\n def f(self, other):\n  self._own = other._own._replace()", []),
        ):
            uses = Sources({"a.py": owner, "b.py": text}).private_uses()
            self.assertEqual(uses, [f"b.py: {each}" for each in found])

    def test_late_imports(self):
        for statement, found in (
            ("with LOADING: import json", ["json"]),
            ("with LOADING: import light", ["light"]),
            ("import ssl", ["ssl, without LOADING"]),
            ("importlib.import_module('json')", ["an import by name"]),
            ("with late.LOADING: import ssl, tls, adapter_schema.check", []),
        ):
            files = {"a.py": f"def f():\n {statement}", "light.py": "import json", "tls.py": "import ssl"}
            self.assertEqual(Sources(files).late_imports(), [f"a.py: {each}" for each in found])

    def test_files_that_discovery_misses(self):
        method = "class A(TestCase):\n def test_a(self): pass"
        packages = dict.fromkeys(("tests/__init__.py", "tests/support/__init__.py"), "")
        for path, text in (
            ("tests/rules.py", ""),
            ("tests/test_a-b.py", method),
            ("tests/new/test_a.py", method),
            ("tests/support/shared.py", method),
            ("tests/test_a.py", "def test_a(): pass"),
        ):
            self.assertEqual(
                [each.partition(":")[0] for each in undiscovered(packages | {path: text})], [path]
            )
        self.assertEqual(undiscovered(packages | {"tests/test_a.py": method, "tests/support/a.py": ""}), [])
