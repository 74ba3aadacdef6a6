"""A store's keys and a build's id must not change by accident, or every user would compile for hours."""

import hashlib
import re
from dataclasses import replace

import pytest

from hpctorch import data
from hpctorch.plan.facts import SETUPTOOLS, Checkout, Environment, Facts, Toolchain
from hpctorch.plan.planner import make_plan
from hpctorch.site.load import load_site_profile

TOOLCHAIN = Toolchain("/mpi/bin/mpicc", "/mpi/bin/mpicxx", "/usr/bin/g++", "compiler", "x86_64", mpi="header")
CHECKOUTS = {
    "torch": Checkout("torch's sources", "a" * 40, "2.6.0a0", SETUPTOOLS, True, (), cures=["subgroup-hang"]),
    "torchvision": Checkout("vision's sources", "b" * 40, "0.21.0a0", SETUPTOOLS, False, ()),
    "hpctorch-mpi": Checkout("the backend's sources", "", "2.6.0", SETUPTOOLS, False, ()),
}
FACTS = Facts(TOOLCHAIN, CHECKOUTS, Environment("/ws/env", "3.11", "packages", {"openblas": "0.3"}))
KNOWN = {
    "": ["2.6.0-a8361e41", "torch-0712119629295363", "torchvision-355dedb04d4e64c1", "hpctorch-mpi-7063556881f9b223"],
    "mpi.backend=upstream extras=mpi4py": [
        "2.6.0-376a3385",
        "torch-0712119629295363",
        "torchvision-355dedb04d4e64c1",
        "mpi4py-3c904e5eace89c83",
    ],
    "torch.prebuilt=true extras=[mpi4py,crcmod]": [
        "2.6.0-8313cc13",
        "hpctorch-mpi-7df0e699c3413bb9",
        "mpi4py-a546813fe3da0579",
        "crcmod-3e4da0ab8c762b6a",
    ],
    "cuda.arch=8.0 cuda.home=/cuda": [
        "2.6.0-33c2bc0e",
        "torch-93cf2018ab93cfee",
        "torchvision-6899a5963838e13d",
        "hpctorch-mpi-1a5f95c737c7c07b",
    ],
    "torch.source=/fork torch.editable=true": [
        "editable-4d721de8",
        "torch-6b4f89d71a84a75a",
        "torchvision-9b19e97e5e33f5cb",
    ],
    "container=/x.sif container.binds=/a": [
        "2.6.0-68d2b251",
        "torch-ff4976cd28512150",
        "torchvision-d5cb9fb4a06085b1",
        "hpctorch-mpi-8d71fd649b5e486a",
    ],
    "modules.load=gcc mpi.launcher=srun conda.pip=six": [
        "2.6.0-7ba3ca0a",
        "torch-0712119629295363",
        "torchvision-355dedb04d4e64c1",
        "hpctorch-mpi-7063556881f9b223",
    ],
    "torch.prebuilt=true": ["2.6.0-2efff846", "hpctorch-mpi-7df0e699c3413bb9"],
}


@pytest.mark.parametrize("settings", KNOWN)
def test_ids_and_keys_stay_what_they_are(settings):
    site = load_site_profile("local", ["paths.workspace=/ws", "torch.version=2.6.0", *settings.split()], {}).site(
        {}, {}
    )
    plan = make_plan(replace(site, cpu="x86_64"), FACTS)
    assert [plan.id, *(package.key for package in plan.packages.values())] == KNOWN[settings]


def test_a_change_to_the_cmake_hooks_code_comes_with_a_new_id():
    text = "".join((data.FOLDER / name).read_text() for name in ("early.cmake", "forward.cmake"))
    code = re.sub(r"^\s*#.*\n", "", text, flags=re.MULTILINE).split()
    digest = hashlib.sha256(" ".join(code).encode()).hexdigest()[:16]
    assert {digest: data.recalls().cmake_hook} == {"71e9845f1f0fff7f": "23ab01c5e55af3e7"}, (
        "give cmake_hook in recalls.yaml a new value"
    )
