"""Parallel h5py and netCDF4 on the site's HDF5, beside the official torch. One build serves the whole file."""

import json
import math
import re
import shutil

import pytest
from support import LAB, ROOT, PrebuiltUser, write

DEBIAN = "/usr/lib/x86_64-linux-gnu"
# Optimising what Cython writes would take minutes. netCDF4 has inline functions that exist only where they are inlined.
EXTRAS = {"mpi4py==4.1.2": "-O0", "h5py==3.16.0": "-O0", "netCDF4==1.7.6": "-O1"}
CELLS = 16
STEPS = 20


@pytest.fixture(scope="module")
def user(tmp_path_factory, slurm):
    user = PrebuiltUser(tmp_path_factory.mktemp("science"), OMPI_MCA_mpi_yield_when_idle="1", **slurm)
    modules = user.folder / "modules"
    shutil.copytree(LAB / "modules", modules)
    # One is in EasyBuild's manner, and one in Cray's.
    write(modules / "Core/netCDF/4", f"#%Module\nsetenv EBROOTNETCDF {DEBIAN}/netcdf/mpi\n")
    write(modules / "Core/HDF5/1", f"#%Module\nsetenv HDF5_DIR {DEBIAN}/hdf5/openmpi\nsetenv HDF5_VERSION 1-mpi\n")
    user.site = user.profile(
        check={},
        modules={"use": [str(modules / "Core")], "load": ["GCC", "OpenMPI", "HDF5", "netCDF"]},
        conda={"python": "3.11"},
        torch={"version": "2.13.0", "prebuilt": True},
        torchvision=False,
        extras=[{"package": package, "env": {"CFLAGS": flags}} for package, flags in EXTRAS.items()],
        slurm={"partition": "a100", "time": "1:00:00", "cpus-per-task": 2, "mem": "6G"},
    )
    # On a busy machine this takes longer than `User.build` waits.
    process = user.start("build", "--site", user.site)
    code = process.wait(timeout=1500)
    user.said = process.output.read_text()
    assert code == 0, user.said
    user.first = user.current
    return user


def test_verify_has_written_a_file_from_two_ranks_with_each(user):
    findings = json.loads((user.first / "manifest.json").read_text())["verify"]
    levels = {finding["name"]: finding["level"] for finding in findings}
    assert levels["extra h5py on ranks"] == levels["extra netcdf4 on ranks"] == "ok"


def test_both_load_the_sites_hdf5_and_no_other(user):
    code = "import torch, h5py, netCDF4; print(h5py.get_config().mpi, open('/proc/self/maps').read())"
    output = user.python(code)
    assert output.startswith("True")
    libraries = set(re.findall(r"(/\S+/lib(?:hdf5|netcdf)\w*)\.so", output))
    assert libraries == {f"{DEBIAN}/lib{name}" for name in ("hdf5_openmpi", "hdf5_openmpi_hl", "netcdf_mpi")}


def test_a_second_build_has_nothing_to_do(user):
    assert "compile" not in user.build().text
    assert user.current == user.first


def test_the_simulation_writes_one_file_from_two_nodes(user):
    output = user.submit(f"python {ROOT}/examples/simulation.py --cells {CELLS} --steps {STEPS}")
    assert "2 ranks wrote heat.h5, and the mean heat is 1.000000" in output

    read = "import h5py, json; f = h5py.File('heat.h5'); print(json.dumps([f['heat'][:].tolist(), f.attrs['mean']]))"
    history, mean = json.loads(user.python(read))
    assert mean == pytest.approx(1)
    assert len(history) == STEPS
    # A sine keeps its shape, and shrinks by the same factor in each step.
    angle = 2 * math.pi / (2 * CELLS)
    factor = math.cos(angle / 2) ** 2
    for step, row in enumerate(history, start=1):
        assert row == pytest.approx([1 + factor**step * math.sin(angle * cell) for cell in range(2 * CELLS)])
