"""The layout that docs/development.md describes."""

import ast
import importlib
import importlib.util
import sys

import pytest
from support import ROOT

from hpctorch.steps.base import Step

# Each may import only those before it.
LAYERS = [
    "errors",
    "text",
    "secrets",
    "privacy",
    "finding",
    "probes",
    "scripts",
    "data",
    "site",
    "plan",
    "system",
    "slurm",
    "cluster",
    "envs",
    "sources",
    "prefill",
    "diagnose",
    "workspace",
    "publish",
    "steps",
    "providers",
    "jobs",
    "commands",
    "cli",
    "fabric",
    "__main__",
]
STANDALONE = ("probes", "scripts")
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text())
    for path in sorted(ROOT.glob("hpctorch/**/*.py"))
    if path != ROOT / "hpctorch/__init__.py"
}


def imports(module, tree):
    """The full name of whatever is imported, in any form and at any depth."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from (f"{base}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            yield getattr(node.args[0], "value", "hpctorch.<computed>")


def layer_of(name):
    return name.split(".")[1]


def violations(module, tree):
    layer, names = layer_of(module), set(imports(module, tree))
    ours = {name for name in names if name.startswith("hpctorch.") and name != "hpctorch.__version__"}
    foreign = {name.partition(".")[0] for name in names} - {"hpctorch"}
    allowed = [layer] if layer in STANDALONE else LAYERS[: LAYERS.index(layer) + 1]
    yield from (f"imports {name} from a later layer" for name in ours if layer_of(name) not in allowed)
    if layer in STANDALONE:
        yield from (f"imports {name}" for name in foreign - {*sys.stdlib_module_names, "torch", "torchvision", "pip"})
        return
    if foreign & {"torch", "torchvision"}:
        yield "imports torch"
    called = {ast.unparse(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    starters = ("subprocess.", "os.system", "os.popen", "os.exec", "os.spawn", "os.fork", "os.posix_spawn")
    if layer != "system" and ("plumbum" in foreign or any(name.startswith(starters) for name in {*called, *names})):
        yield "starts a process"
    if layer != "cli" and any(name == "print" or name.startswith(("sys.stdout", "sys.stderr")) for name in called):
        yield "prints"


def test_every_module_keeps_to_the_layout():
    assert {layer_of(module) for module in MODULES} == set(LAYERS)
    assert [f"{module} {each}" for module, tree in MODULES.items() for each in violations(module, tree)] == []


@pytest.mark.parametrize(
    ("module", "code"),
    [
        ("plan.a", "import hpctorch.system.files"),
        ("plan.a", "from hpctorch import system"),
        ("plan.a", "from ..system import files"),
        ("plan.deeper.a", "from ... import cli"),
        ("data.a", "def f():\n    from hpctorch.site.model import Site"),
        ("plan.a", "importlib.import_module('hpctorch.steps')"),
        ("plan.a", "__import__(name)"),
        ("probes.a", "from hpctorch.errors import BuildError"),
        ("probes.a", "import yaml"),
        ("steps.install", "from hpctorch.providers.editable import EditableProvider"),
        ("steps.a", "from subprocess import run"),
        ("commands.a", "print(1)"),
        ("cli.a", "import torch.distributed"),
    ],
)
def test_a_breach_is_seen(module, code):
    assert list(violations(f"hpctorch.{module}", ast.parse(code)))


def test_steps_holds_only_steps():
    for name in (name for name in MODULES if layer_of(name) == "steps" and not name.endswith("__init__")):
        defined = [each for each in vars(importlib.import_module(name)).values() if isinstance(each, type)]
        assert any(issubclass(each, Step) and each.__module__ == name for each in defined), name
