"""The modules of art_od import each other in one direction, and a package keeps its private names to itself."""

import ast
import graphlib
from collections import defaultdict, namedtuple
from importlib.util import resolve_name
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[1]
TAKE_A_NAME = {"getattr", "hasattr", "setattr", "delattr", "get", "pop"}
# Such as `_replace` and `_parameters`. They stay the libraries' where a package of ours happens to have one too.
OF_LIBRARIES = {*dir(namedtuple("Empty", "")), *dir(torch.nn.Module())}


class Module:
    """One source file or stub. Its `owner` is a top-level package of art_od, or a plugin."""

    def __init__(self, file, base):
        parts = file.relative_to(base).with_suffix("").parts
        self.file = file
        self.package = ".".join(parts[:-1])
        self.name = self.package if parts[-1] == "__init__" else ".".join(parts)
        self.owner = owner_of(self.name)
        self.nodes = list(ast.walk(ast.parse(file.read_text("utf-8"))))

    def imports(self):
        """The line and the dotted name of all that it imports, also inside functions and for type checkers."""
        for node in self.nodes:
            if isinstance(node, ast.Import):
                yield from ((node.lineno, each.name) for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), self.package)
                yield from ((node.lineno, f"{source}.{each.name}") for each in node.names)

    def definitions(self):
        """The names of its functions, classes, variables and parameters, and of the attributes that it gives `self`."""
        for node in self.nodes:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                yield node.name
            elif isinstance(node, ast.arg):
                yield node.arg
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                yield node.id
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_self(node.value):
                yield node.attr

    def uses(self):
        """The line and the name of each attribute and keyword argument, and of each name that is given as text."""
        for node in self.nodes:
            if isinstance(node, ast.Attribute):
                yield node.lineno, node.attr
            elif isinstance(node, ast.keyword) and node.arg:
                yield node.lineno, node.arg
            elif isinstance(node, ast.Subscript):
                yield from texts([node.slice])
            elif isinstance(node, ast.Call) and called_name(node) in TAKE_A_NAME:
                yield from texts(node.args[:2])


def texts(nodes):
    return [(each.lineno, each.value) for each in nodes if isinstance(getattr(each, "value", None), str)]


def called_name(call):
    return call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", None)


def is_self(node):
    return isinstance(node, ast.Name) and node.id in ("self", "cls")


def is_private(name):
    return name.startswith("_") and name != "_" and not name.endswith("__")


def owner_of(name):
    parts = name.split(".")
    return ".".join(parts[:2]) if parts[0] == "art_od" else parts[0]


def modules_in(root):
    packages = [root / "art_od", *root.glob("plugins/*/art_od_*/")]
    files = [(file, package.parent) for package in packages for file in sorted(package.rglob("*.py*"))]
    # The stub at the top lists every public name. Those are loaded on first use, and no module imports them from there.
    facade = root / "art_od" / "__init__.pyi"
    return [Module(file, base) for file, base in files if file.suffix in (".py", ".pyi") and file != facade]


def circles(modules):
    """Circles of imports, no two of which share a module."""
    names = {module.name for module in modules}
    imported = defaultdict(set)
    for module in modules:
        for _, name in module.imports():
            target = name if name in names else name.rpartition(".")[0]
            if target in names and target != module.name:
                imported[module.name].add(target)
    found = []
    while True:
        try:
            graphlib.TopologicalSorter(imported).prepare()
        except graphlib.CycleError as error:
            circle = error.args[1]
            found.append(" imports ".join(reversed(circle)))
            for name in set(circle):
                del imported[name]
        else:
            return found


def private_reads(modules):
    """Where a private name is imported from another package, or used though only other packages of art_od define it."""
    owners = defaultdict(set)
    for module in modules:
        for name in module.definitions():
            owners[name].add(module.owner)
    found = []
    for module in modules:
        for line, name in module.imports():
            is_foreign = name.startswith("art_od.") and owner_of(name) != module.owner
            if is_foreign and any(map(is_private, name.split("."))):
                found.append(f"{module.name}:{line} imports {name}")
        for line, name in module.uses():
            theirs = sorted(owner for owner in owners[name] if owner.partition(".")[0] == "art_od")
            if is_private(name) and name not in OF_LIBRARIES and theirs and module.owner not in owners[name]:
                found.append(f"{module.name}:{line} uses {name} of {' or '.join(theirs)}")
    return found


@pytest.fixture(scope="module")
def project():
    modules = modules_in(ROOT)
    assert {"art_od.core", "art_od_template"} <= {module.owner for module in modules}
    return modules


@pytest.fixture
def written(tmp_path):
    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return modules_in(tmp_path)

    return write


def test_no_modules_import_each_other_in_a_circle(project):
    assert circles(project) == []


def test_no_package_reads_the_private_names_of_another(project):
    assert private_reads(project) == []


@pytest.mark.parametrize(
    "closing",
    [
        "import art_od.low.first",
        "from art_od.low import first",
        "from .first import thing",
        "if TYPE_CHECKING:\n    from art_od.low.first import Thing",
        "def late():\n    from art_od.low.first import thing",
    ],
)
def test_a_circle_is_found_however_it_is_closed(written, closing):
    chain = {"art_od/low/first.py": "from art_od.low.second import x", "art_od/low/second.py": "from . import third"}
    assert circles(written({**chain, "art_od/low/third.py": ""})) == []
    (circle,) = circles(written({"art_od/low/third.py": closing}))
    assert "art_od.low.third imports art_od.low.first" in circle


@pytest.mark.parametrize("reader", ["art_od/high/reader.py", "plugins/mine/art_od_mine/reader.py"])
@pytest.mark.parametrize(
    "line",
    [
        "thing._secret",
        "thing._secret = 1",
        "self._secret",
        "thing.with_changes(_secret=1)",
        "getattr(thing, '_secret', None)",
        "vars(thing)['_secret']",
        "from art_od.low.things import _secret",
    ],
)
def test_a_private_name_is_allowed_only_in_its_own_package(written, reader, line):
    things = "class Thing:\n    def __init__(self):\n        self._secret = 0"
    assert private_reads(written({"art_od/low/things.py": things, "art_od/low/neighbour.py": line})) == []
    (read,) = private_reads(written({reader: line}))
    assert "reader:1" in read and "_secret" in read
