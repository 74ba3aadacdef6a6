"""Failures provoked with real tools, each named by `hpctorch check` before anything is compiled."""

import json
import re
import shutil
from functools import partial
from pathlib import Path

import pytest
from support import HPCTORCH, LAB, User, build_tools, git, miniature, other_open_mpi, tool, with_cuda, write

from hpctorch.diagnose.checks import CHECKS
from hpctorch.site.schema import SCHEMA

# A stand-in for the file, with the words of upstream's function.
UPSTREAM_GPU_TEST = (
    "bool cudaAwareMpiCheck() {\n#if defined(MPIX_CUDA_AWARE_SUPPORT)\n  return MPIX_Query_cuda_support();\n#endif\n}\n"
)
BACKEND = "torch/csrc/distributed/c10d/ProcessGroupMPI.cpp"
MODULES = (f"modules.use={LAB}/modules/Core", "modules.load=[GCC, OpenMPI]")
SERIAL_HDF5 = "/usr/lib/x86_64-linux-gnu/hdf5/serial"
PARALLEL_HDF5 = "/usr/lib/x86_64-linux-gnu/hdf5/openmpi"
PARALLEL_NETCDF = "/usr/lib/x86_64-linux-gnu/netcdf/mpi"


@pytest.fixture(scope="module")
def user(tmp_path_factory, slurm):
    user = User(tmp_path_factory.mktemp("check"), **slurm)
    user.site = user.profile(check={}, conda={"python": "3.11"}, **miniature(user.folder / "sources"))
    user.torch = user.folder / "sources/torch"
    return user


@pytest.fixture(autouse=True)
def pristine_sources(user):
    yield
    for name in ("torch", "vision"):
        git(user.folder / "sources" / name, "checkout", "--quiet", ".")
        git(user.folder / "sources" / name, "clean", "-fdq")


def check(user, *settings, only=None, before=(), **options):
    """The findings that are not `ok`, as text by name. `only` saves time by skipping the other checks."""
    if only:
        settings += (f"check.skip=[{', '.join(name for name in CHECKS if name not in only)}]",)
    words = [word for setting in settings for word in ("--set", setting)]
    command = partial(user.run, *before, HPCTORCH) if before else user.hpctorch
    result = command("check", "--json", "--site", user.site, *words, code=None, **options)
    found = {}
    for finding in json.loads(result.stdout or pytest.fail(result.stderr)):
        if finding["name"] == "mpi-backend":
            # The miniature's sources are the user's own, so every run has this note.
            assert "torch.source names your own sources" in finding["summary"]
        elif finding["level"] != "ok" and "check.skip" not in finding["summary"]:
            assert (
                finding["level"] != "fault"
                or (finding["evidence"] and finding["fix"])
                or finding["name"] == "preparation"
            )
            found[finding["name"]] = found.get(finding["name"], "") + " | ".join(list(finding.values())[1:]) + "\n"
    assert result.returncode == any("fault |" in text for text in found.values())
    assert not (user.workspace / "src/torch/build").exists()
    return found


def mpich():
    return tool("mpich", "mpich=4.1.2=h*")


def test_the_schema_knows_every_check():
    assert SCHEMA["properties"]["check"]["properties"]["skip"]["items"]["enum"] == list(CHECKS)


def test_a_healthy_setup_gets_no_warning(user):
    assert check(user, *with_cuda(*MODULES)) == {}


def test_a_login_node_leaves_to_the_job_what_only_it_can_tell(user):
    found = check(user, "slurm.partition=a100", "paths.tmp=/local/$SLURM_JOB_ID")
    assert {name: text.partition(" |")[0] for name, text in found.items()} == dict.fromkeys(
        ["ranks", "tmpdir", "memory"], "not checked"
    )


def test_every_problem_in_the_sources_is_reported_at_once_and_a_build_stops(user):
    write(user.torch / ".gitmodules", '[submodule "gloo"]\n\tpath = third_party/gloo\n')
    write(user.torch / "torch/distributed/rpc/__init__.py", 'hasattr(torch._C, "_rpc_init")\n')
    write(user.torch / "setup.py", "python_min_version = (3, 12, 0)\n" + (user.torch / "setup.py").read_text())
    write(user.torch / "CMakeLists.txt", 'cmake_minimum_required(VERSION 9.0)\n# "GCC-99.1 or newer is required"\n')
    write(user.folder / "sources/vision/version.txt", "0.19.0\n")
    settings = ("torch.env.USE_TENSORPIPE=0", "torchvision.version=null")
    found = check(user, *settings)
    assert "third_party/gloo" in found.pop("submodules")
    assert "cannot be imported" in found.pop("settings")
    assert "needs python 3.12" in found.pop("python")
    assert "needs cmake 9.0" in found.pop("cmake")
    assert "needs gcc 99.1" in found.pop("gcc")
    assert "goes with torchvision 0.21.0" in found.pop("torchvision")
    assert found == {}

    words = [word for setting in (*settings, "check.skip=gcc") for word in ("--set", setting)]
    assert "5 problem(s)" in user.hpctorch("build", "--site", user.site, *words, code=1).stderr


def test_an_unknown_newer_torch_is_a_note(user):
    write(user.torch / "version.txt", "3.4.0a0\n")
    found = check(user, "torch.version=null", "conda.packages=setuptools<80", only=["torchvision", "python", "gcc"])
    assert list(found) == ["torchvision"]
    assert found["torchvision"].startswith("note")


def test_an_unknown_module(user):
    found = check(user, *MODULES, "modules.load+=NCCL/9")
    assert "NCCL/9 could not be loaded" in found["preparation"]
    assert "module spider" in found["preparation"]


def test_wrappers_of_two_mpis(user):
    found = check(user, f"compilers.cc={mpich()}/bin/mpicc", "setup=export MPICH_CC=gcc", only=["mpi"])
    assert "two MPIs are mixed" in found["mpi"]


def test_a_launcher_of_another_mpi(user):
    found = check(user, f"mpi.launcher={mpich()}/bin/mpiexec", only=["mpi", "ranks"])
    assert "HYDRA" in found["mpi"]
    assert "in worlds of 1, 1" in found["ranks"]


def test_another_open_mpis_library_on_the_loaders_path(user):
    newer = tool("openmpi5", "openmpi=5")
    assert "Open MPI v5" in check(user, f"setup=export LD_LIBRARY_PATH={newer}/lib", only=["mpi"])["mpi"]


def check_io(user, *extras, settings=(), **variables):
    """What `parallel-io` finds wrong. It goes by the extras' names, so empty sources spare the downloads."""
    empty = write(user.folder / "empty/setup.py", "").parent
    items = ", ".join(f"{{package: {name}, source: {empty}}}" for name in ("mpi4py", *extras))
    found = check(user, f"extras=[{items}]", *settings, only=["parallel-io"], env=variables)
    assert found.keys() <= {"parallel-io"}
    return found.get("parallel-io", "")


def test_a_parallel_hdf5_and_its_netcdf_pass(user):
    assert check_io(user, "h5py", "netCDF4", HDF5_ROOT=PARALLEL_HDF5, NETCDF_DIR=PARALLEL_NETCDF) == ""
    assert check_io(user, "h5py", LD_LIBRARY_PATH=f"{PARALLEL_HDF5}/lib") == ""
    assert check_io(user, "h5py", HDF5_INCLUDEDIR="/usr/include/hdf5/openmpi", HDF5_LIBDIR=PARALLEL_HDF5) == ""


def test_a_missing_hdf5_or_netcdf(user):
    found = check_io(user, "h5py", "netCDF4")
    assert "no HDF5 was found for h5py and netcdf4 | none of HDF5_DIR" in found
    assert "no netCDF was found for netcdf4" in found
    # The one on the search path is not the one that was asked for.
    found = check_io(user, "h5py", HDF5_DIR="/gone", LD_LIBRARY_PATH=f"{PARALLEL_HDF5}/lib")
    assert "no HDF5 was found for h5py | HDF5_DIR is /gone" in found


def test_a_serial_hdf5_and_a_netcdf_that_was_built_on_another(user):
    found = check_io(user, "netCDF4", EBROOTHDF5=SERIAL_HDF5, EBROOTNETCDF=PARALLEL_NETCDF)
    assert "this HDF5 is serial" in found
    assert "this netCDF was built on another HDF5" in found


def test_a_serial_netcdf(user):
    serial = tool("netcdf-serial", "libnetcdf=4.9.2=nompi*")
    assert "this netCDF is serial" in check_io(user, "netCDF4", HDF5_DIR=PARALLEL_HDF5, NETCDF_DIR=str(serial))


def test_a_variable_of_the_users_shell_does_not_beat_the_profiles_module(user, tmp_path):
    write(tmp_path / "HDF5/1", f"#%Module\nsetenv EBROOTHDF5 {PARALLEL_HDF5}\n")
    settings = [f"modules.use={tmp_path}", "modules.load=[HDF5]"]
    assert check_io(user, "h5py", settings=settings, HDF5_DIR=SERIAL_HDF5) == ""


def test_an_hdf5_without_its_high_level_library(user, tmp_path):
    (tmp_path / "libhdf5.so").symlink_to(f"{PARALLEL_HDF5}/libhdf5.so")
    found = check_io(user, "h5py", HDF5_INCLUDEDIR=f"{PARALLEL_HDF5}/include", HDF5_LIBDIR=str(tmp_path))
    assert "this HDF5 lacks its high-level library" in found


def test_an_hdf5_from_conda_that_has_the_name_of_the_sites(user, tmp_path):
    """Debian renames its parallel HDF5. Other sites keep the usual name, as this copy does."""
    shutil.copy(f"{PARALLEL_HDF5}/libhdf5.so", tmp_path)
    shutil.copy(f"{PARALLEL_HDF5}/libhdf5_hl.so", tmp_path)
    patchelf = build_tools() / "bin/patchelf"
    user.run(patchelf, "--set-soname", "libhdf5.so.310", tmp_path / "libhdf5.so")
    folders = {"HDF5_INCLUDEDIR": f"{PARALLEL_HDF5}/include", "HDF5_LIBDIR": str(tmp_path)}
    found = check_io(user, "h5py", settings=["conda.packages=[hdf5=1.14.3=nompi*]"], **folders)
    assert "conda's HDF5 could be loaded in place of the site's" in found
    assert check_io(user, "h5py", **folders) == ""


def test_an_extras_own_variable_names_the_hdf5(user):
    empty = write(user.folder / "empty/setup.py", "").parent
    h5py = f"{{package: h5py, source: {empty}, env: {{HDF5_ROOT: {SERIAL_HDF5}}}}}"
    extras = f"extras=[{{package: mpi4py, source: {empty}}}, {h5py}]"
    assert "is serial" in check(user, extras, only=["parallel-io"], env={"HDF5_DIR": PARALLEL_HDF5})["parallel-io"]


# The second one's library has the same name as that of the wrappers' MPI.
@pytest.mark.parametrize(("mpi", "library"), [("mpich", "libmpi.so.12"), ("openmpi", "libmpi.so.40")])
def test_an_hdf5_of_another_mpi(user, mpi, library):
    other = tool(f"hdf5-{mpi}", f"hdf5=1.14.3=mpi_{mpi}*", f"{mpi}=4.*=h*")
    found = check_io(user, "h5py", HDF5_DIR=str(other))
    assert "this HDF5 belongs to another MPI" in found
    assert re.search(rf"loads {other}/lib/\S*{library}", found)


def test_an_hdf5_whose_mpi_is_not_loaded(user, tmp_path):
    other = tool("hdf5-mpich", "hdf5=1.14.3=mpi_mpich*", "mpich=4.*=h*")
    shutil.copy(other / "lib/libhdf5.so", tmp_path)
    found = check_io(user, "h5py", HDF5_INCLUDEDIR=f"{other}/include", HDF5_LIBDIR=str(tmp_path))
    assert "this HDF5 belongs to another MPI" in found
    assert "libmpi.so.12" in found


def test_srun_without_pmix(user):
    found = check(user, "mpi.launcher=srun --mpi=none", only=["ranks"], before=["salloc", "--quiet", "--ntasks=2"])
    assert "--mpi=pmix" in found["ranks"]


def test_a_wrapper_whose_compiler_is_missing(user):
    found = check(user, f"compilers.cxx={other_open_mpi()}/bin/mpicxx", only=["wrappers"])
    assert "cannot compile and link" in found["wrappers"]


def test_wrappers_around_two_compilers_and_one_too_new_for_nvcc(user):
    gcc = tool("gcc14", "gxx_impl_linux-64=14") / "bin/x86_64-conda-linux-gnu"
    libraries = "/usr/lib/x86_64-linux-gnu"
    on_this_system = f"--sysroot=/ -B{libraries} -Wl,-rpath-link,{libraries} -I/usr/include/x86_64-linux-gnu"
    newer = write(user.folder / "gcc14", f'#!/bin/sh\nexec {gcc}-gcc {on_this_system} "$@"\n', 0o755)
    found = check(
        user,
        *with_cuda(f"setup=export OMPI_CC={newer}", f"torch.env.CUDAHOSTCXX={gcc}-g++"),
        only=["wrappers", "nvcc"],
    )
    assert "different compilers" in found["wrappers"]
    assert "newer than this CUDA accepts" in found["nvcc"]


def test_an_assembler_older_than_the_compiler(user):
    old = tool("binutils", "binutils_impl_linux-64=2.35.1") / "bin/x86_64-conda-linux-gnu-as"
    write(user.folder / "old/as", f'#!/bin/sh\nexec {old} "$@"\n', 0o755)
    found = check(user, f"setup=export PATH={user.folder}/old:$PATH", only=["assembler"])
    assert "older than the compiler" in found["assembler"]


def test_an_architecture_a_cudnn_and_an_nccl_that_are_not_there(user):
    write(user.torch / "cmake/External/nccl.cmake", "third_party/nccl")
    write(user.torch / "cmake/public/cuda.cmake", '"PyTorch requires CUDA 12.6 or above."')
    settings = (
        "cuda.arch=[8.0, 10.0]",
        f"cuda.cudnn={user.folder}",
        f"cuda.nccl={user.folder}",
        "torch.env.USE_SYSTEM_NCCL=0",
    )
    found = check(user, *with_cuda(*settings), only=["nvcc", "cuda", "cudnn", "nccl", "downloads"])
    assert "does not have the architecture 10.0" in found["nvcc"]
    assert "needs cuda 12.6" in found["cuda"]
    assert "cudnn.h" in found["cudnn"]
    assert "nccl.h" in found["nccl"]
    assert "have not been fetched" in found["downloads"]


def test_gpu_tensors_over_an_mpi_that_will_not_take_them(user):
    def verdict(*settings):
        return check(user, *with_cuda("mpi.gpu_aware=true", *settings), only=["gpu-aware"]).get("gpu-aware", "ok")

    write(user.torch / BACKEND, UPSTREAM_GPU_TEST)
    assert "built without CUDA" in verdict()
    on_mpich = (f"compilers.cc={mpich()}/bin/mpicc", "setup=export MPICH_CC=gcc")
    assert "will refuse GPU tensors over MPICH" in verdict(*on_mpich)
    write(user.torch / BACKEND, 'bool cudaAwareMpiCheck() {\n  return check_env("MPICH_GPU_SUPPORT_ENABLED");\n}\n')
    assert "run_env.MPICH_GPU_SUPPORT_ENABLED=1" in verdict(*on_mpich)
    assert verdict(*on_mpich, "run_env.MPICH_GPU_SUPPORT_ENABLED=1") == "ok"


def test_an_open_mpi_with_cuda_over_a_ucx_without(user):
    # The header stands in for an Open MPI that was built with CUDA. Debian's UCX really has none.
    header = write(user.folder / "with-cuda/mpi-ext.h", "#define MPIX_CUDA_AWARE_SUPPORT 1\n")
    write(user.torch / BACKEND, UPSTREAM_GPU_TEST)
    settings = with_cuda("mpi.gpu_aware=true", f"torch.env.CFLAGS=-I{header.parent}")
    assert "a UCX that was built without CUDA" in check(user, *settings, only=["gpu-aware"])["gpu-aware"]
    assert not check(user, *settings, "setup=export EB_UCX_uct_MODULES=:cuda", only=["gpu-aware"])


@pytest.mark.parametrize(
    ("limit", "complaint"), [("size=64k", "too little free space"), ("nr_inodes=8", "too few inodes")]
)
def test_a_full_tmpdir(user, limit, complaint):
    (user.folder / "small").mkdir(exist_ok=True)
    mounted = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o {limit} none {user.folder}/small && exec "$@"', "-"]
    found = check(user, f"paths.tmp={user.folder}/small", only=["tmpdir", "wrappers"], before=mounted)
    assert list(found) == ["tmpdir"]
    assert complaint in found["tmpdir"]


def test_a_full_workspace(user):
    # The workspace's files, on a file system with hardly any room beyond them.
    script = f"""
        mkdir -p {user.folder}/tiny && mount -t tmpfs -o size=3m none {user.folder}/tiny && cd {user.folder}/tiny &&
        cp -a {user.workspace}/state {user.workspace}/logs . && mkdir env src tools &&
        for part in env src tools; do mount --bind {user.workspace}/$part $part; done &&
        mount --rbind . {user.workspace} && exec "$@"
    """
    found = check(user, only=["disk"], before=["unshare", "-rm", "sh", "-c", script, "-"])
    assert "paths.workspace" in found["disk"]


def test_a_purged_cache_is_filled_again_before_the_job_needs_it(user):
    assert check(user, only=["disk"]) == {}
    record = json.loads(next(user.workspace.glob("env/conda-meta/tzdata-*.json")).read_text())
    name = Path(record["extracted_package_dir"]).name

    def copies():
        return [path for place in (name, f"*/*/*/*/{name}") for path in (user.cache / "conda/pkgs").glob(place)]

    for copy in copies():
        shutil.rmtree(copy)
    assert check(user, only=["disk"]) == {}
    assert "downloaded again" in user.hpctorch("logs").stdout
    assert any((copy / "info").is_dir() for copy in copies())
    assert check(user, only=["disk"]) == {}
    assert "downloaded again" not in user.hpctorch("logs").stdout


def test_requests_that_slurm_would_reject_or_never_start(user):
    assert "would reject" in check(user, "slurm.gres=gpu:9", only=["slurm"])["slurm"]
    found = check(user, "slurm={time: 2-0, output: /no/such/out, mem: 1M}", only=["slurm", "memory"])
    assert "allows 24 h" in found["slurm"]
    assert "no folder /no/such" in found["slurm"]
    assert "too little memory" in found["memory"]


def test_cmake_4_numpy_2_and_a_setuptools_without_pkg_resources(user):
    write(user.torch / "version.txt", "2.2.0a0\n")
    found = check(
        user, "torch.version=2.2.0", "conda.packages=[cmake>=4, numpy>=2, setuptools>=82]", only=["cmake", "packages"]
    )
    assert "needs cmake<4" in found["cmake"]
    assert "needs numpy<2" in found["packages"]
    assert "fault | torch 2.2.0 needs setuptools<82" in found["packages"]


def test_old_libstdcxx_and_llvms_libgomp_are_named_in_place_and_repaired_in_a_clone(user):
    prefix = user.folder / "theirs"
    old = ["python=3.10.4", "pip", "numpy=1.22.3", "libblas=*=*netlib", "libstdcxx-ng=11.2.0", "_openmp_mutex=*=*_llvm"]
    user.environment(prefix, *old)
    theirs = (f"conda.env={prefix}", "conda.python=null", "torchvision=false", "torch.env.BLAS=Generic")
    found = check(user, *theirs, "conda.in_place=true", only=["runtime"])["runtime"]
    assert "version `GLIBCXX_3.4.30' not found" in found
    assert "version `OACC_2.0' not found" in found

    found = check(user, *theirs, only=["runtime"])["runtime"]
    assert [line.partition(":")[0] for line in found.splitlines()] == [
        "note | repaired the environment's libstdc++.so.6",
        "note | repaired the environment's libgomp.so.1",
    ]
    assert (prefix / "lib/libgomp.so.1").resolve().name == "libomp.so"
    assert (user.workspace / "env/lib/libomp.so").exists()
