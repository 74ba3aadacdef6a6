"""The miniature in a real Apptainer container, whose image has a compiler and no MPI."""

import json
from dataclasses import replace

import pytest
from support import CACHE, IMAGE, User, apptainer, micromamba, miniature, other_open_mpi, quick_micromamba, run, write

from hpctorch.cluster import container
from hpctorch.site.settings import Container
from hpctorch.system import elf

ALL_REDUCE = (
    "import torch; d = torch.distributed; d.init_process_group('mpi'); t = torch.tensor([1.0]); d.all_reduce(t);"
    "print(t.tolist())"
)


@pytest.fixture(scope="module")
def user(tmp_path_factory, slurm):
    user = User(tmp_path_factory.mktemp("container"), **slurm)
    # Laid out as HPC-X is. The prefix that it was installed in cannot be seen from the container.
    write(user.folder / "hpcx-v0/ucx/lib/README", "")
    rename = "--transform=s,^openmpi,hpcx-v0/ompi,rh"
    run(
        "tar",
        "-cf",
        user.folder / "hpcx.tar",
        rename,
        "hpcx-v0",
        "-C",
        other_open_mpi().parent,
        "openmpi",
        cwd=user.folder,
    )
    write(user.folder / "modules/Apptainer/1", f"#%Module\nprepend-path PATH {apptainer().parent}\n")
    shared = [quick_micromamba().parents[1], micromamba().parents[1], CACHE / "tools/build-tools"]
    user.site = user.profile(
        check={},
        extends="manylinux-hpcx",
        modules={"use": [str(user.folder / "modules")], "load": ["Apptainer"]},
        container={"image": str(IMAGE), "options": ["--no-home"], "binds": list(map(str, shared))},
        setup=["export OMPI_CC=gcc OMPI_CXX=g++ OMPI_MCA_plm=isolated"],
        cuda=None,
        conda={"python": "3.11", "root": str(shared[0])},
        torch=miniature(user.folder / "sources")["torch"],
        slurm={"cpus-per-task": 2, "mem": "3G"},
    )
    user.said = user.hpctorch("build", "--site", user.site, "--set", "inputs.hpcx=./hpcx.tar").text
    return user


def test_it_builds_and_verifies_against_the_relocated_mpi(user):
    assert not (IMAGE / "usr/bin/mpicc").exists()
    assert "submitted job" in user.said
    assert f"from {user.workspace}/mpi/" in next(line for line in user.said.splitlines() if "loads-mpi" in line)
    library = next(user.current.glob("env/lib/*/site-packages/torch/lib/libtorch_cpu.so"))
    assert elf.read_rpath(library)[0].endswith("/ompi/lib")
    launch = ["mpirun", "--oversubscribe", "-n", "2", "python", "-c", ALL_REDUCE]
    assert user.run(user.current / "run", *launch).stdout.count("[2.0]") == 2

    again = user.hpctorch("build", "--site", user.site)
    assert "nothing to do" in again.stdout
    assert "submitted" not in again.stderr


def test_a_failure_inside_is_reported_outside(user):
    found = json.loads(
        user.hpctorch("check", "--json", "--site", user.site, "--set", "compilers.cc=gcc", code=1).stdout
    )
    assert [finding["name"] for finding in found if finding["level"] == "fault"] == ["wrappers"]


def test_doctor_sees_the_images_libraries_and_not_the_hosts(user):
    python = write(user.folder / "python", f'#!/bin/sh\nexec {user.current}/run python "$@"\n', 0o755)
    libraries = json.loads(user.hpctorch("doctor", "--json", "--python", python).stdout)["libraries"]
    paths = {library["role"]: library["path"] for library in libraries}
    assert "/ompi/lib/libmpi.so" in paths["mpi"]
    assert "libfabric" not in paths  # the host has one

    inside = {"PATH": f"{apptainer().parent}:{user.env['PATH']}", "APPTAINER_BIND": str(user.workspace)}
    bare = user.hpctorch(
        "doctor", "--container", IMAGE, "--python", user.current / "env/bin/python", env=inside, code=None
    )
    assert str(user.current / "env/bin/python") in bare.stdout
    assert "libfabric   none" in bare.stdout


def test_pack_runs_inside(user):
    packed = json.loads(user.hpctorch("pack", "--json").stdout)
    assert [wheel.name for wheel in user.folder.glob("wheelhouse/*manylinux*.whl")] == [
        packed["wheels"][0].rpartition("/")[2]
    ]


def test_docker_and_podman_run_as_the_caller(monkeypatch):
    """Only their command lines: there is no engine to test against."""
    monkeypatch.setattr("os.getuid", lambda: 1000)
    docker = Container("docker://image", "docker", binds=["/data"])
    words = container.make_container_prefix(docker, "docker", "image", ["/ws", "/ws/cache"], "cuda", isolated=True)
    assert [word for word in words if word.startswith("--volume")] == ["--volume=/data:/data", "--volume=/ws:/ws"]
    assert any(word.startswith("--user=1000:") for word in words)
    assert "--userns=keep-id" in container.make_container_prefix(
        replace(docker, runtime="podman"), "podman", "image", [], "", isolated=True
    )
