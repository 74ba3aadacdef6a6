"""What a source build gets without asking, so that it lacks nothing that the official wheel has."""

import hashlib
import json

import pytest
from support import User, commit, mapped, miniature, run, wheel_that_needs, with_cuda, write

from hpctorch.diagnose.checks import CHECKS

# A stand-in for upstream's cmake/External/aotriton.cmake: a runtime for each ROCm, and an image for each GPU.
RECIPE = """
add_library(aotriton INTERFACE)
if(HIP_VERSION_MAJOR EQUAL 7)
  foreach(part runtime ${PYTORCH_ROCM_ARCH})
    file(READ "@FOLDER@/${part}.sha" sum)
    ExternalProject_Add(${part} URL "file://@FOLDER@/${part}.tar.gz" URL_HASH SHA256=${sum} CONFIGURE_COMMAND "")
  endforeach()
else()
  ExternalProject_Add(runtime GIT_REPOSITORY file:///nowhere)
endif()
"""


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("complete"))
    user.site = user.profile(
        check={"skip": [name for name in CHECKS if name not in ("linker", "cudnn")]},
        conda={"python": "3.11"},
        torch=miniature(user.folder / "sources")["torch"],
        torchvision=False,
    )
    return user


def manifest(user):
    return json.loads((user.current / "manifest.json").read_text())


def is_linked_by_mold(user):
    return b"mold" in (user.current / "env/lib/python3.11/site-packages/torch/lib/libtorch_cpu.so").read_bytes()


def test_the_defaults_are_mkl_one_openmp_a_marked_version_and_mold(user):
    said = user.build("blas=null").stderr
    assert "LAPACK (mkl)" in said
    assert user.python(mapped("libmkl_rt")).startswith(str(user.current))
    assert user.python("import torch; print(torch.__version__)") == "2.6.0+mpi"
    assert manifest(user)["packages"]["torch"]["wheel"].startswith("torch-2.6.0+mpi-")
    assert is_linked_by_mold(user)


def test_it_says_what_the_official_wheel_has_and_a_failing_mold_is_not_used(user):
    # Stands in for a site's compiler that fails in the trial with mold.
    script = f"""#!/bin/sh
case "$*" in *-B{user.workspace}/tmp/*) exit 1 ;; esac
exec /usr/bin/mpicxx "$@"
"""
    wrapper = write(user.folder / "bin/mpicxx", script, 0o755)
    said = user.build(f"compilers.cxx={wrapper}", "torch.env.MPI_ROOT=/").stderr
    assert "mold does not work here" in said
    assert not is_linked_by_mold(user)
    lacks = "MKL (blas: MKL), oneDNN (torch.env.USE_MKLDNN)"
    assert f"this build lacks: {lacks}" in said
    assert manifest(user)["lacks"].startswith(lacks)


def test_cudnn_is_found_through_a_module_and_going_without_must_be_asked_for(user):
    settings = [*with_cuda("cuda.cudnn=null"), "--until", "check"]
    assert "--set cuda.cudnn=false" in user.build(*settings, code=1).stderr
    write(user.folder / "cudnn/include/cudnn.h", "")
    found = user.build(*settings, f"setup=export EBROOTCUDNN={user.folder}/cudnn", code=1).stderr
    assert f"there is no {user.folder}/cudnn/lib/libcudnn.so" in found


def test_the_pinned_triton_is_installed_and_one_that_cannot_be_had_is_reported(user):
    wheel_that_needs(user.folder / "wheels", "triton", "torch", "3.2.99")
    pin, env = (
        user.folder / "sources/torch/.ci/docker/triton_version.txt",
        {"PIP_FIND_LINKS": str(user.folder / "wheels")},
    )
    for version, is_there in (("3.2.99", True), ("3.2.98", False)):
        write(pin, f"{version}\n")
        said = user.build(*with_cuda("cuda.triton=null"), "--until", "environment", env=env).stderr
        installed = [path.name for path in user.workspace.glob("env/lib/python3.11/site-packages/t[ro]*.dist-info")]
        assert installed == ["triton-3.2.99.dist-info"] * is_there
        assert ("torch.compile will not work" in said) == (not is_there)


def test_aotriton_is_downloaded_on_the_login_node_as_the_sources_pin_it(user):
    folder = user.folder / "releases"
    for part, name in (("runtime", "lib/libaotriton_v2.so"), ("gfx90a", "lib/aotriton.images/gfx90a/kernel")):
        write(folder / part / "aotriton" / name, part)
        run("tar", "czf", folder / f"{part}.tar.gz", "-C", folder / part, "aotriton")
        write(folder / f"{part}.sha", hashlib.sha256((folder / f"{part}.tar.gz").read_bytes()).hexdigest())
    write(user.folder / "sources/torch/cmake/External/aotriton.cmake", RECIPE.replace("@FOLDER@", str(folder)))
    commit(user.folder / "sources/torch")

    def prepare(release, **options):
        write(user.folder / "rocm/bin/hipcc", f"#!/bin/sh\necho HIP version: {release}.1\n", 0o755)  # a stand-in
        rocm = f"rocm={{home: {user.folder}/rocm, arch: gfx90a, triton: false}}"
        return user.build(rocm, "--until", "environment", **options).stderr

    prepare("7.1")
    assert sorted(path.read_text() for path in user.workspace.glob("aotriton/lib/**/*") if path.is_file()) == [
        "gfx90a",
        "runtime",
    ]
    assert "attention kernels are off" in prepare("6.0")
    write(folder / "gfx90a.sha", "0" * 64)
    assert "does not have the SHA-256" in prepare("7.2", code=1)
