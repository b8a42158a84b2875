"""The rules of the project's structure. Each takes sources by their paths, and returns what breaks it."""

import ast
import sys
from fnmatch import fnmatch
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import PurePosixPath

#: From the bottom up.
LAYERS = ("adapter_schema", "adapter_wire", "adapters", "adapter_tools", "record_wire")
#: Heavy and often unused: TLS with the proxy code, asyncio, and the schema checker.
HEAVY = {"ssl", "urllib.request", "asyncio", "adapter_schema"}
# A named tuple's methods, and names that os and asyncio export.
_PUBLIC_WITH_UNDERSCORE = {"_replace", "_asdict", "_fields", "_field_defaults", "_make"}
_PUBLIC_WITH_UNDERSCORE |= {"_exit", "_get_running_loop"}
_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def _module_of(path):
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _walk(node, around=()):
    """Each node with those around it. A script's own start is left out, as no import runs it."""
    for child in ast.iter_child_nodes(node):
        if not (isinstance(child, ast.If) and ast.unparse(child.test) == "__name__ == '__main__'"):
            yield child, around
            yield from _walk(child, (*around, child))


class Sources:
    def __init__(self, texts):
        self.nodes = {path: list(_walk(ast.parse(text))) for path, text in texts.items()}
        self.paths = {_module_of(path): path for path in texts}

    def imports(self, path):
        """Each imported module, with the nodes around its import, wherever in the file that is."""
        for node, around in self.nodes[path]:
            if isinstance(node, ast.Import):
                yield from ((alias.name, around) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                package = ".".join(PurePosixPath(path).parent.parts)
                base = resolve_name("." * node.level + (node.module or ""), package)
                for alias in node.names:
                    yield (name if (name := f"{base}.{alias.name}") in self.paths else base), around

    def cycle(self):
        graph = {module: set() for module in self.paths}
        for module, path in self.paths.items():
            for imported, _ in self.imports(path):
                graph[module].add(imported)
                # An import from outside a package runs that package's __init__ first.
                while (imported := imported.rpartition(".")[0]) and not f"{module}.".startswith(
                    f"{imported}."
                ):
                    graph[module].add(imported)
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            return error.args[1][::-1]
        return []

    def upward_imports(self):
        """Also those of anything outside the standard library."""
        found = set()
        for module, path in self.paths.items():
            allowed = {*LAYERS[: LAYERS.index(module.partition(".")[0]) + 1], *sys.stdlib_module_names}
            names = (name for name, _ in self.imports(path))
            found |= {f"{path}: {name}" for name in names if name.partition(".")[0] not in allowed}
        return sorted(found)

    def late_imports(self):
        """Those that bring in nothing heavy, or that a fork could interrupt."""
        found = set()
        for path, nodes in self.nodes.items():
            for name, around in self.imports(path):
                if not any(isinstance(node, _FUNCTIONS) for node in around):
                    continue
                held = (item for node in around if isinstance(node, ast.With) for item in node.items)
                if not self._is_heavy(name):
                    found.add(f"{path}: {name}")
                elif not any(ast.unparse(item).endswith("LOADING") for item in held):
                    found.add(f"{path}: {name}, without LOADING")
            for node, _ in nodes:
                if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(
                    ("import_module", "__import__")
                ):
                    found.add(f"{path}: an import by name")
        return sorted(found)

    def _is_heavy(self, module):
        """Whether it is a heavy module, or the one of ours that wraps such a module."""
        own = self.imports(self.paths[module]) if module in self.paths else ()
        names = (module, *(name for name, around in own if not around))
        return any(f"{name}.".startswith(f"{heavy}.") for name in names for heavy in HEAVY)

    def private_uses(self):
        """Types are not known here, so a private name on anything but self must be this module's alone."""
        defined = {path: set(_members(nodes)) for path, nodes in self.nodes.items()}
        found = set()
        for path, nodes in self.nodes.items():
            others = {name for other, names in defined.items() if other != path for name in names}
            for node, _ in nodes:
                for owner, name in _uses(node):
                    if not _is_private(name):
                        continue
                    is_own = owner in ("self", "cls") or (owner and name not in others)
                    if not (is_own and name in defined[path]):
                        found.add(f"{path}: {owner or 'import '}{owner and '.'}{name}")
        return sorted(found)


def _is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in _PUBLIC_WITH_UNDERSCORE


def _members(nodes):
    """The names that a module's classes define."""
    for node, around in nodes:
        scopes = [each for each in around if isinstance(each, ast.ClassDef | _FUNCTIONS)]
        is_stored = isinstance(getattr(node, "ctx", None), ast.Store)
        if is_stored and isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self":
            yield node.attr
        elif scopes and isinstance(scopes[-1], ast.ClassDef):
            if is_stored and isinstance(node, ast.Name):
                yield node.id
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                yield node.name


def _uses(node):
    """Each name that a node takes from something, after the text of that thing. An import has none."""
    if isinstance(node, ast.Attribute):
        if _is_private(node.attr):
            yield ast.unparse(node.value), node.attr
    elif isinstance(node, ast.Import | ast.ImportFrom):
        dotted = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
        yield from (("", part) for name in dotted for part in name.split("."))
    elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("getattr", "setattr", "hasattr"):
        owner, name, *_ = node.args
        if isinstance(name, ast.Constant):
            yield ast.unparse(owner), name.value


def undiscovered(texts):
    """The files under tests/ whose tests `python3 -m unittest` would not run."""
    found = []
    for name, text in texts.items():
        path, tree = PurePosixPath(name), ast.parse(text)
        functions = [
            node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        ]
        tests = [node for node in functions if node.name.startswith("test")]
        if any(f"{folder}/__init__.py" not in texts for folder in path.parents[:-1]):
            found.append(f"{name}: a folder above it has no __init__.py")
        elif not (fnmatch(path.name, "test_*.py") and path.stem.isidentifier()):
            if tests or not (path.name == "__init__.py" or path.is_relative_to("tests/support")):
                found.append(f"{name}: it is not named test_*.py")
        elif any(test in tree.body for test in tests):
            found.append(f"{name}: a test is outside any class")
    return sorted(found)
