"""The files that `make docs` and `make sbatch` write."""

import runpy
from dataclasses import dataclass

import msgspec.inspect
import pytest
from profile_schema import make_profile_schema, make_schema
from support import ROOT

from hpctorch.site.schema import SCHEMA

GENERATE = runpy.run_path(str(ROOT / "tools/generate.py"))


@pytest.mark.parametrize("target", ["sbatch", "docs"])
def test_generated_files_are_fresh(target):
    for name, text in GENERATE[target]().items():
        assert (ROOT / name).read_text() == text, f"run `make {target}`"


def test_the_schema_is_fresh():
    assert make_profile_schema() == SCHEMA, "run `make docs`"


@dataclass
class Undescribed:
    key: str = ""


@dataclass
class Numeric:
    key: int = 0
    """A number."""


@pytest.mark.parametrize(
    ("section", "message"), [(Undescribed, "Undescribed.key needs a docstring"), (Numeric, "Numeric.key: use str")]
)
def test_a_key_that_cannot_go_into_the_schema_is_named(section, message):
    with pytest.raises(SystemExit, match=message):
        make_schema(msgspec.inspect.type_info(section))


def test_no_wrapper_is_left_over():
    assert {f"sbatch/{path.name}" for path in ROOT.glob("sbatch/*")} == set(GENERATE["sbatch"]())
