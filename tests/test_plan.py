from dataclasses import replace
from types import SimpleNamespace

import pytest
from support import write

from hpctorch.cluster.allowance import measure_resource_limits
from hpctorch.diagnose import configured
from hpctorch.envs import prefixes
from hpctorch.errors import UsageError
from hpctorch.finding import select_faults
from hpctorch.plan import versions
from hpctorch.plan.facts import Checkout, Facts, FoundLibrary, ResourceLimits, Toolchain
from hpctorch.plan.planner import make_plan
from hpctorch.probes.verify import runs_on
from hpctorch.scripts.job.slurm import make_successor_options
from hpctorch.secrets import is_secret, redact
from hpctorch.site.load import load_site_profile
from hpctorch.slurm import batch
from hpctorch.slurm.client import JobEnvironment

TOOLCHAIN = Toolchain("/mpi/bin/mpicc", "/mpi/bin/mpicxx", "/gcc/bin/g++", "abc")
CUDA = ["cuda.arch=[8.0, 9.0]", "cuda.home=/cuda"]
GB = 2**30


def plan(*settings, toolchain=TOOLCHAIN, **facts):
    return make_plan(load_site_profile("local", settings, {}).site({}, {}), Facts(toolchain, **facts))


def checkout(version):
    return {"torch": Checkout("id", "1234567890", version, "setuptools", True, ["sympy==1.13.1", "cmake"])}


@pytest.mark.parametrize(
    ("torch", "vision"),
    [
        ("1.12.1", "0.13.1"),
        ("1.13.1", "0.14.1"),
        ("2.0.0", "0.15.1"),
        ("2.0.1", "0.15.2"),
        ("2.7.1", "0.22.1"),
        ("2.10", "0.25.0"),
        ("2.14.1", "0.29.1"),
        ("2.16.0", "0.29.2"),
    ],
)
def test_torchvision_goes_with_torch(torch, vision):
    assert plan(f"torch.version={torch}").packages["torchvision"].source.ref == f"v{vision}"


def test_the_version_comes_from_the_tag_or_the_sources():
    assert plan("torch.ref=v1.13.1", checkouts=checkout("1.13.0a0")).first.version == "1.13.1"
    fork = plan("torch.ref=v1.12.1-cudaMPI", checkouts=checkout("1.12.0a0"))
    assert fork.first.version == "1.12.0+git1234567"
    assert fork.packages["torchvision"].version == "0.13.0"
    with pytest.raises(UsageError, match=r"is 1.13.1, but these sources are torch 1.12"):
        plan("torch.version=1.13.1", "torch.ref=v1.12.1-cudaMPI", checkouts=checkout("1.12.0a0"))
    with pytest.raises(UsageError, match="too old"):
        versions.find_release_row("1.11.0")


def test_packages_follow_the_release_and_the_checkout():
    old = plan("torch.version=1.13.1", "conda.packages=[cmake=3.21, pillow=9]", checkouts=checkout("1.13.0a0")).install
    assert {"python=3.10", "setuptools<70", "numpy<2", "mkl-devel<2024.1", "pillow=9"} <= set(old.conda)
    assert "cmake=3.21" in old.tools
    assert "sympy==1.13.1" in old.pip
    assert not {"cmake", "cmake<4", "pillow"} & {*old.tools, *old.conda, *old.pip}
    assert {"setuptools", "numpy"} <= set(plan("torch.version=2.16.0").install.conda)
    assert not {"openblas", "mkl-devel"} & set(plan("torch.env.BLAS=FlexiBLAS").install.conda)


def test_the_defaults_follow_the_cpu():
    site = load_site_profile("local", [], {}).site({}, {})
    x86, arm = (make_plan(replace(site, cpu=cpu), Facts(TOOLCHAIN)) for cpu in ("x86_64", "aarch64"))
    assert x86.first.variables["BLAS"] == "MKL"
    assert "mold" in x86.install.tools
    assert arm.first.variables["BLAS"] == "OpenBLAS"
    assert arm.first.variables["USE_MKLDNN"] == "1"
    assert "mold" not in arm.install.tools


def test_triton_comes_with_a_gpu_build_unless_the_profile_has_its_own():
    assert plan(*CUDA, "torch.version=2.9.1").install.triton == "triton==3.5.*"
    for settings in (
        [],
        [*CUDA, "torch.version=1.13.1"],
        [*CUDA, "conda.pip=pytorch-triton"],
        [*CUDA, "cuda.triton=no"],
    ):
        assert plan(*settings).install.triton == ""


def test_rocm_keeps_its_attention_kernels_and_compiles_hip_through_ccache():
    made, without = (plan("rocm.arch=gfx90a", has_aotriton=has).first for has in (True, False))
    assert made.variables["USE_FLASH_ATTENTION"] == "1"
    assert without.variables["USE_FLASH_ATTENTION"] == "0"
    assert made.variables["AOTRITON_INSTALLED_PREFIX"].endswith("/aotriton")
    assert made.variables["CMAKE_HIP_COMPILER_LAUNCHER"].endswith("/ccache")


@pytest.mark.parametrize(
    ("target", "gpu", "runs"),
    [
        ("sm_80", (8, 6), True),
        ("sm_86", (8, 0), False),
        ("sm_80", (9, 0), False),
        ("compute_80", (12, 0), True),
        ("sm_90a", (9, 0), True),
        ("sm_100a", (10, 3), False),
        ("sm_120", (12, 1), True),
    ],
)
def test_which_gpu_runs_which_code(target, gpu, runs):
    assert runs_on(target, SimpleNamespace(major=gpu[0], minor=gpu[1])) == runs


def test_an_account_with_a_hyphen_leaves_no_variable_in_a_path():
    assert "project_dir" in load_site_profile("jureca-dc", ["inputs.account=a-b"], {}).missing
    profile = load_site_profile("jureca-dc", ["inputs.account=a-b"], {"PROJECT_a-b": "/p/a-b"})
    assert profile.inputs["project_dir"] == "/p/a-b"


def test_a_cpu_build_turns_every_gpu_feature_off():
    made = plan()
    assert {made.first.variables[f"USE_{name}"] for name in ("CUDA", "ROCM", "XPU", "CUDNN", "NCCL", "MAGMA")} == {"0"}
    assert made.packages["torchvision"].variables["FORCE_CUDA"] == "0"


def test_cuda_variables():
    toolchain = replace(TOOLCHAIN, library_folders={"/nccl": "lib64"}, inherited={"CMAKE_PREFIX_PATH": "/a:/b"})
    made = plan(*CUDA, "cuda.nccl=/nccl", "cuda.cudnn=/cudnn", "torchvision.env.FORCE_CUDA=ON", toolchain=toolchain)
    assert {
        "USE_CUDA": "1",
        "USE_CUDNN": "1",
        "USE_SYSTEM_NCCL": "1",
        "NCCL_LIB_DIR": "/nccl/lib64",
        "TORCH_CUDA_ARCH_LIST": "8.0;9.0",
        "CUDAHOSTCXX": "/gcc/bin/g++",
        "CMAKE_PREFIX_PATH": f"{made.folder.parent.parent}/tools:{made.environment.prefix}:/a:/b",
    }.items() <= made.first.variables.items()
    assert made.packages["torchvision"].variables["FORCE_CUDA"] == "1"
    assert plan(*CUDA).first.variables["USE_SYSTEM_NCCL"] == "0"
    assert plan(*CUDA, "cuda.nccl=false").first.variables["USE_NCCL"] == "0"


@pytest.mark.parametrize(("torch", "audio"), [("2.0.1", "v2.0.2"), ("2.10.0", "v2.10.0"), ("2.13.0", "v2.11.0")])
def test_torchaudio_follows_torch_while_it_has_releases(torch, audio):
    assert plan(f"torch.version={torch}", "extras=torchaudio").packages["torchaudio"].source.ref == audio


def test_flash_attn_is_compiled_for_the_sites_gpus_and_apex_is_nvidias():
    made = plan("cuda.arch=[8.0, 8.6, 9.0a]", "extras=[flash_attn, apex]").packages
    wanted = {"FLASH_ATTN_CUDA_ARCHS": "80;90", "FLASH_ATTENTION_FORCE_BUILD": "TRUE"}
    assert wanted.items() <= made["flash-attn"].variables.items()
    assert made["apex"].source.kind == "git"
    assert made["apex"].variables["APEX_CUDA_EXT"] == "1"


def plan_h5py(*settings, digest="1.14"):
    hdf5 = FoundLibrary("/hdf5/include", "/hdf5/lib64", digest=digest)
    return plan(*settings, toolchain=replace(TOOLCHAIN, io_libraries={"hdf5": hdf5})).packages


def test_h5py_is_given_its_hdf5_in_only_one_way():
    made = plan_h5py("extras=[mpi4py, {package: h5py, env: {HDF5_DIR: /hdf5}}]")["h5py"]
    wanted = {"HDF5_MPI": "ON", "HDF5_INCLUDEDIR": "/hdf5/include", "HDF5_LIBDIR": "/hdf5/lib64", "HDF5_DIR": ""}
    assert wanted.items() <= made.variables.items()


def test_h5py_follows_its_hdf5_and_its_mpi4py_and_no_other_extra():
    first = plan_h5py("extras=[mpi4py, h5py]")
    upgraded = plan_h5py("extras=[mpi4py, h5py]", digest="1.16")
    assert upgraded["mpi4py"].key == first["mpi4py"].key
    assert upgraded["h5py"].key != first["h5py"].key
    assert plan_h5py("extras=[{package: mpi4py, env: {CFLAGS: -g}}, h5py]")["h5py"].key != first["h5py"].key
    assert plan_h5py("extras=[crcmod, mpi4py, h5py]")["h5py"].key == first["h5py"].key


def test_only_the_netcdf_that_needs_a_workaround_gets_it_beside_the_modules_flags():
    def plan_variables(version):
        found = {"netcdf": FoundLibrary("/netcdf/include", "/netcdf/lib", version)}
        toolchain = replace(TOOLCHAIN, io_libraries=found, inherited={"CPPFLAGS": "-DMODULE"})
        return plan("extras=[mpi4py, netCDF4]", toolchain=toolchain).packages["netcdf4"].variables

    assert {"-DNC_HAS_BZ2=0", "-DMODULE"} <= set(plan_variables("4.9.0")["CPPFLAGS"].split())
    assert "CPPFLAGS" not in plan_variables("4.9.2")


@pytest.mark.parametrize("extras", ["[h5py]", "[netCDF4, mpi4py]"])
def test_an_extra_that_needs_mpi4py_is_refused_without_it(extras):
    with pytest.raises(UsageError, match="is compiled against mpi4py, which must come first"):
        plan(f"extras={extras}")


def test_a_job_that_continues_another_has_its_options_and_starts_after_it():
    chosen = {"comment": 'a "b" \\c #d=e', "exclusive": "true", "output": "/a b/100%%"}
    script = batch.render_build_script({**chosen, "hold": "true"}, [])
    assert make_successor_options(batch.parse_script_options(script), "7") == {
        **chosen,
        "dependency": "afterany:7",
    }


def test_rocm_is_hipified_first():
    made = plan("rocm.arch=gfx90a", "rocm.home=/rocm").first
    assert made.configure[0].argv[-1] == "tools/amd_build/build_amd.py"
    assert [made.variables[name] for name in ("USE_ROCM", "USE_CUDA", "PYTORCH_ROCM_ARCH")] == ["1", "0", "gfx90a"]


def test_fingerprints_hold_what_shapes_the_wheel_and_nothing_else():
    usual = plan()
    assert plan("slurm.time=5", "paths.tmp=/x", "torch.env.MAX_JOBS=3", allowance=ResourceLimits(9, GB)).id == usual.id
    assert plan("torch.env.USE_KINETO=0").first.fingerprint != usual.first.fingerprint
    assert plan(toolchain=replace(TOOLCHAIN, programs={"c++": "other"})).first.fingerprint != usual.first.fingerprint
    for setting in ("run_env.A=1", "torchvision.env.A=1"):
        assert plan(setting).id != usual.id
        assert plan(setting).first.fingerprint == usual.first.fingerprint


@pytest.mark.parametrize(
    ("settings", "cpus", "gigabytes", "jobs"),
    [
        ([], 128, 512, "128"),
        ([], 128, 16, "8"),
        ([], 4, 1, "1"),
        (CUDA, 32, 32, "5"),
        (["torch.env.MAX_JOBS=7"], 2, 2, "7"),
    ],
)
def test_the_job_count_fits_cpus_and_memory(settings, cpus, gigabytes, jobs):
    variables = plan(*settings, allowance=ResourceLimits(cpus, gigabytes * GB)).first.variables
    assert variables["MAX_JOBS"] == variables["CMAKE_BUILD_PARALLEL_LEVEL"] == jobs


def test_the_allowance_is_the_least_of_slurm_and_any_cgroup_above(tmp_path):
    write(tmp_path / "proc/self/cgroup", "0::/job/step\n")
    write(tmp_path / "sys/fs/cgroup/job/step/memory.max", "max\n")
    write(tmp_path / "sys/fs/cgroup/job/memory.max", f"{GB}\n")
    job = {"SLURM_JOB_ID": "1", "SLURM_CPUS_ON_NODE": "1", "SLURM_MEM_PER_CPU": "256"}
    assert measure_resource_limits(JobEnvironment({**job, "SLURMD_NODENAME": "n1"}), tmp_path) == ResourceLimits(
        1, 256 * 2**20
    )
    assert measure_resource_limits(JobEnvironment(job), tmp_path).memory == GB  # a salloc shell on the login node


@pytest.mark.parametrize(
    ("limit", "seconds"),
    [("90", 5400), ("2:30", 150), ("2:00:00", 7200), ("1-2", 93600), ("1-0:5", 86700), ("0", None)],
)
def test_time_limits(limit, seconds):
    assert batch.parse_time_limit(limit) == seconds


@pytest.mark.parametrize(
    ("macros", "cache", "wrong"),
    [
        ({}, {}, []),
        ({"USE_CUDNN": "OFF"}, {}, ["cuDNN"]),
        ({"USE_CUDA": "OFF", "USE_NCCL": "OFF"}, {"USE_NCCL": "ON"}, ["CUDA", "NCCL"]),
        ({}, {"NCCL_LIBRARIES": "/nccl-other/lib/libnccl.so"}, ["NCCL"]),
        ({}, {"NCCL_LIBRARIES": None}, ["NCCL"]),
        ({"LAPACK_INFO": ""}, {}, ["LAPACK"]),
    ],
)
def test_a_dropped_or_displaced_feature_is_a_fault(tmp_path, macros, cache, wrong):
    macros = {"USE_MPI": "1", "USE_CUDA": "ON", "USE_CUDNN": "1", "USE_NCCL": "1", **macros}
    cache = {"NCCL_LIBRARIES": "/nccl/lib/libnccl.so", **cache}
    write(tmp_path / configured.MACROS, "".join(f'  {{"{key}", "{value}"}}, \\\n' for key, value in macros.items()))
    write(tmp_path / "CMakeCache.txt", "".join(f"{key}:FILEPATH={value}\n" for key, value in cache.items() if value))
    asked = plan(*CUDA, "cuda.nccl=/nccl", "cuda.cudnn=/cudnn").first.variables
    assert [finding.name for finding in select_faults(list(configured.check_features(tmp_path, asked, "")))] == wrong


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:secret@example.org/x.git", "https://***@example.org/x.git"),
        ("https://me:se@cr/et@example.org/x.git", "https://***@example.org/x.git"),
        ("https://secret@example.org/x.git", "https://***@example.org/x.git"),
        ("https://example.org/x.tgz?private_token=secret&a=1", "https://example.org/x.tgz?private_token=***&a=1"),
        ("ssh://git@example.org/x.git", "ssh://git@example.org/x.git"),
    ],
)
def test_secrets_in_urls_are_hidden(url, shown):
    assert redact(url) == shown


def test_secrets_are_known_by_name_or_by_value():
    secret = ["KEY", "HF_TOKEN", "AWS_ACCESSKEY", "LICENSE_KEY_2", "MYSQL_PWD", "PGPASSWORD", "login --token abc"]
    harmless = ["PWD", "PATH", "TOKENIZERS_PARALLELISM", "USE_KINETO", "KEYBOARD", "source ./site.sh"]
    assert [name for name in (*secret, *harmless) if is_secret(name)] == secret
    assert is_secret("HEADERS", "Authorization=Bearer abc")


def test_a_package_from_a_url_is_pinned_to_that_url(tmp_path):
    packages = tmp_path / "lib/python3.11/site-packages"
    write(packages / "plain-1.0.dist-info/METADATA", "")
    write(packages / "six-1.16.0.dist-info/direct_url.json", '{"url": "file:///own/six.whl", "archive_info": {}}')
    assert prefixes.list_pins(tmp_path, ())[1] == ["plain==1.0", "six @ file:///own/six.whl"]
