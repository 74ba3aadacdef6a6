"""The prebuilt route on the official CPU wheel: real PyTorch, built through Slurm."""

import json
import shutil

import pytest
from support import HPCTORCH, LAB, other_open_mpi, write

MPIRUN = "timeout 300 mpirun --oversubscribe -n"
HAS_MPI = "import torch; print(torch.distributed.is_mpi_available())"


def test_it_says_what_it_took_and_what_it_could_not_honour(user):
    for words in ("taking torch-2.13.0+cpu", "honour torch.env.USE_X", "--time=15", "bfloat16, AVG and reduce-scatter"):
        assert words in user.said
    assert "nothing to do" in user.build().stdout


def test_the_manifest_names_the_wheels_and_the_backend(user):
    manifest = json.loads((user.first / "manifest.json").read_text())
    assert all(each["url"] and len(each["sha256"]) == 64 for each in manifest["official"]["wheels"].values())
    assert manifest["mpi_backend"] == "hpctorch"
    assert list(manifest["packages"]) == ["hpctorch-mpi"]
    assert "from its binary wheel" in manifest["packages"]["hpctorch-mpi"]["remark"]
    levels = {finding["name"]: finding["level"] for finding in manifest["verify"]}
    assert levels["loads-mpi"] == "ok"


def test_doctor_names_the_backend_and_the_mpi_that_it_loads(user):
    report = user.activated(f"{HPCTORCH} doctor").stdout
    assert "with MPI (hpctorch's backend)" in report
    assert "libmpi.so" in report


def test_it_trains_with_ddp_and_exits_without_destroying_its_group(user):
    assert user.activated(f"{MPIRUN} 2 python {LAB}/train.py").stdout.count("on torch 2.13.0+cpu") == 2


def submitted(user, command, *options):
    said = user.submit(command, *options)
    return sorted(line.split()[1:] for line in said.splitlines() if line.startswith("trained")) or said


@pytest.mark.parametrize("backend", ["gloo", "mpi"])
def test_the_printed_job_trains_on_two_nodes(user, backend):
    assert "launch with: srun hpctorch-run python train.py" in user.said
    prefix = f"{user.first}/env"
    found = submitted(user, f"python {LAB}/ddp.py {backend}", "--build", user.first.name)
    assert found == [["0/2", "n1", prefix], ["1/2", "n2", prefix]]


def test_torchrun_runs_the_venvs_python_on_two_nodes(user):
    venv = str(user.folder / "for-torchrun")
    user.hpctorch("venv", venv, "--build", user.first.name, "--workspace", user.workspace)
    assert submitted(user, f"torchrun {LAB}/ddp.py gloo", "--venv", venv) == [["0/2", "n1", venv], ["1/2", "n2", venv]]


def test_doctor_measures_each_backend_and_calls_sockets_beside_infiniband_a_fault(user):
    command = f"salloc --nodes=2 --mem=3G {HPCTORCH} doctor --nodes 2 --bandwidth --fabric infiniband --json"
    report = json.loads(user.activated(command, code=1).stdout)
    assert [(each["ranks"], each["transport"]) for each in report["bandwidth"].values()] == [(2, "TCP sockets")] * 2
    (fault,) = (each for each in report["findings"] if each["level"] == "fault")
    assert fault["name"] == "bandwidth mpi"
    assert fault["evidence"].startswith("OMPI_MCA_")


def test_a_venv_has_the_backend_and_pip_keeps_the_wheel(user):
    user.hpctorch("venv", "mine", "--build", user.first.name, "--workspace", user.workspace)
    assert user.run(user.folder / "mine/bin/python", "-c", HAS_MPI).stdout == "True\n"
    user.run(user.folder / "mine/bin/pip", "install", "--dry-run", "--no-deps", "--force-reinstall", "torch", code=1)


def test_a_purged_file_of_the_official_wheel_is_repaired_without_a_compile(user):
    (user.first / "env/lib/python3.11/site-packages/torch/optim/sgd.py").unlink()
    said = user.build("--here").stderr
    assert "repairing" in said
    assert "compil" not in said


def test_its_manifest_makes_it_again_from_the_store(user, tmp_path):
    again = ["--from-manifest", user.first, "--workspace", tmp_path / "again", "--here", "--until", "install"]
    said = user.hpctorch("build", *again, env={"XDG_STATE_HOME": str(tmp_path)}).stderr
    assert "taking hpctorch-mpi from" in said
    assert "compiling" not in said


def test_a_python_that_no_wheel_serves_is_refused_before_the_download(user, tmp_path):
    write(tmp_path / "wheels/torch-2.13.0+cpu-cp312-cp312-manylinux_2_28_x86_64.whl", "not a wheel")
    other = {"XDG_STATE_HOME": str(tmp_path)}
    said = user.build(f"torch.prebuilt={tmp_path}/wheels", "--workspace", tmp_path / "ws", code=1, env=other).stderr
    assert "set conda.python to one of 3.12" in said
    shutil.rmtree(tmp_path / "ws")


def test_mpi4py_is_compiled_for_an_mpi_that_its_wheel_does_not_find(user, tmp_path):
    """As with Spack, only the wrappers' RPATH leads to this MPI. The wheel would load Debian's."""
    mpi = other_open_mpi()
    settings = [f"setup=[export PATH={mpi}/bin:$PATH OMPI_CC=gcc OMPI_CXX=g++ CFLAGS=-O0]", "paths.store=false"]
    said = user.build(*settings, "--here", "--workspace", tmp_path / "ws", env={"XDG_STATE_HOME": str(tmp_path)}).text
    assert "it will be compiled with the site's wrappers" in said
    assert f"loads-mpi: Open MPI v4.1.5 from {mpi}" in said
