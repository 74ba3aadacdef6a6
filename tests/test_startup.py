"""The command line starts without the commands' libraries, because imports are slow on a parallel file system."""

import subprocess
import sys

import pytest

from hpctorch.cli.parser import FABRIC_CHOICES
from hpctorch.diagnose.doctor import fabric

MAX_MODULES = 300
COMMAND_LIBRARIES = {"filelock", "hpctorch.commands", "jsonschema", "msgspec", "plumbum", "psutil", "rich", "yaml"}
LIST_MODULES = """\
import sys
from hpctorch.cli import main
try:
    sys.exit(main(sys.argv[1:]))
finally:
    print(*sys.modules, file=sys.stderr)
"""


def list_imported_modules(arguments):
    """Run hpctorch in a new Python, and return the names of all modules that were loaded by the end."""
    result = subprocess.run([sys.executable, "-c", LIST_MODULES, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return set(result.stderr.split())


@pytest.mark.parametrize("command", ["--version", "--help", "build --help", "site new --help", "completion bash"])
def test_a_command_that_only_prints_text_imports_few_modules(command):
    modules = list_imported_modules(command.split())
    assert "hpctorch.cli.parser" in modules
    assert modules & COMMAND_LIBRARIES == set()
    assert len(modules) < MAX_MODULES


def test_the_fabric_option_offers_every_network_that_doctor_knows():
    assert FABRIC_CHOICES == fabric.FABRICS
