"""Parallel h5py and netCDF4 on the site's HDF5, beside the official torch. One build serves the whole file."""

import json
import math
import re
import shutil

import pytest
from support import LAB, ROOT, PrebuiltUser, link_commands, write

DEBIAN = "/usr/lib/x86_64-linux-gnu"
# Optimising what Cython writes would take minutes. netCDF4 has inline functions that exist only where they are inlined.
EXTRAS = {"mpi4py==4.1.2": "-O0", "h5py==3.16.0": "-O0", "netCDF4==1.7.6": "-O1"}
CELLS = 16
STEPS = 20
READS_IN_WORKERS = """
import sys, torch
class Values(torch.utils.data.Dataset):
    def __len__(self):
        return 4
    def __getitem__(self, index):
        import netCDF4
        with netCDF4.Dataset("a.nc") as file:
            return int(file["v"][index])
if __name__ == "__main__":
    torch.distributed.init_process_group(sys.argv[1])
    loader = torch.utils.data.DataLoader(Values(), num_workers=1, multiprocessing_context=sys.argv[2])
    print(f"read {sum(loader).item()}")
    torch.distributed.destroy_process_group()
"""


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


@pytest.mark.parametrize("installer", ["pip install --force-reinstall", "uv pip install --reinstall"])
def test_a_serial_release_cannot_take_the_place_of_either(user, tmp_path, installer):
    user.hpctorch("venv", tmp_path / "venv")
    activate = f"PATH={link_commands(tmp_path / 'commands')}:$PATH; . {tmp_path}/venv/bin/activate"
    for package in ("h5py", "netcdf4"):
        refusal = user.run("bash", "-ec", f"{activate}; {installer} --no-deps {package}", code=1)
        assert re.search(rf"{package}==[\d.]+\+mpi", refusal.text)


@pytest.mark.parametrize(("backend", "start", "first_line"), [("gloo", "fork", ""), ("mpi", "spawn", "import netCDF4")])
def test_the_workers_of_a_data_loader_can_read_with_netcdf4(user, backend, start, first_line):
    make = "import netCDF4; f = netCDF4.Dataset('a.nc', 'w'); f.createDimension('x', 4)"
    user.python(f"{make}; f.createVariable('v', 'i4', 'x')[:] = [1, 2, 3, 4]; f.close()")
    write(user.folder / "reads.py", first_line + READS_IN_WORKERS)
    job = user.activated(f"timeout 120 mpirun --oversubscribe -n 2 hpctorch-run python reads.py {backend} {start}")
    assert job.stdout.count("read 10") == 2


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
