"""Which official wheel is chosen, and which profiles are refused. The file names are stand-ins for an index."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from support import ROOT, write

from hpctorch.envs.pip import Pip
from hpctorch.plan import routes
from hpctorch.plan.facts import Toolchain
from hpctorch.providers.official_wheels import OfficialWheels
from hpctorch.providers.variants import NoMatchingWheel, Target, choose_wheel, find_variant, is_ideal
from hpctorch.site.load import load_site_profile
from hpctorch.site.mpi_backend import UPSTREAM_FILE
from hpctorch.slurm import batch
from hpctorch.sources import cures

SITE = Target("2.10.0", "3.12", "x86_64", "2.34")
CUDA = {"gpu": "cuda", "arch": ["8.0"]}


def wheels(*variants, tags="cp312-cp312-manylinux_2_28_x86_64"):
    return [f"torch-2.10.0{variant and '+' + variant}-{tags}.whl" for variant in variants]


INDEX = [
    *wheels("cpu", "cu126", "cu128", "cu130", "rocm7.0", "rocm7.1", "xpu"),
    *wheels("cpu", "cu126", "cu130", tags="cp312-cp312-manylinux_2_28_aarch64"),
    *wheels("cpu", tags="cp313-cp313t-manylinux_2_28_x86_64"),
    *wheels("cpu", tags="cp311-cp311-win_amd64"),
]


@pytest.mark.parametrize(
    ("site", "variant"),
    [
        ({}, "cpu"),
        ({**CUDA, "toolkit": "12.9"}, "cu128"),
        ({**CUDA, "toolkit": "12.1"}, "cu126"),
        ({**CUDA, "toolkit": "13.2"}, "cu130"),
        (CUDA, "cu130"),
        ({**CUDA, "toolkit": "13.0", "arch": ["7.0+PTX"]}, "cu128"),
        ({**CUDA, "toolkit": "12.6", "arch": ["10.0"]}, "cu128"),
        ({**CUDA, "toolkit": "12.8", "machine": "aarch64"}, "cu126"),
        ({"gpu": "rocm", "toolkit": "7.0", "arch": ["gfx90a:xnack-"]}, "rocm7.0"),
    ],
)
def test_the_variant_suits_the_toolkit_and_the_gpu(site, variant):
    target = replace(SITE, **site)
    chosen = choose_wheel(INDEX, target)
    assert find_variant(chosen, target) == variant
    assert target.machine in chosen


@pytest.mark.parametrize(
    ("site", "reason"),
    [
        ({"python": "3.13"}, "no wheel for Python 3.13; set conda.python to one of 3.12$"),
        ({"glibc": "2.17"}, "need glibc 2.28"),
        ({"machine": "ppc64le"}, "Linux on ppc64le"),
        ({**CUDA, "toolkit": "11.8"}, "no variant for cuda 11.8"),
        ({**CUDA, "arch": ["3.5"]}, "GPU architecture 3.5"),
    ],
)
def test_what_no_wheel_serves_is_named(site, reason):
    with pytest.raises(NoMatchingWheel, match=reason):
        choose_wheel(INDEX, replace(SITE, **site))


def test_a_cpu_site_takes_a_cuda_wheel_only_when_it_must_and_a_gpu_site_never_takes_a_cpu_wheel():
    with pytest.raises(NoMatchingWheel):
        choose_wheel(wheels(""), SITE)
    assert choose_wheel(wheels(""), SITE, settles=True) == wheels("")[0]
    with pytest.raises(NoMatchingWheel):
        choose_wheel(wheels("cpu"), replace(SITE, **CUDA), settles=True)


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("torch.version=2.4.1", "needs torch>=2.5"),
        ("torch.source=https://example.org/fork.git", "torch.source names your own"),
        ("torch.ref=my-branch", "torch.ref names your own"),
        ("torchvision.patches=fix.patch", "torchvision.patches"),
        ("torch.patches=fix.patch", "torch.patches cannot be applied to a finished wheel"),
    ],
)
def test_nobody_gets_the_official_wheel_in_place_of_their_own_code(user, setting, reason):
    write(user.folder / "fix.patch", "--- a/torch/nn/init.py\n+++ b/torch/nn/init.py\n@@ -1 +1 @@\n-a\n+b\n")
    said = user.hpctorch("build", "--site", user.profile(), "--prebuilt", "--set", setting, code=2).stderr
    assert reason in said
    assert "To build from source" in said
    assert not (user.workspace / "env").exists()


@pytest.mark.parametrize("name", ["jureca-dc", "juwels-booster", "perlmutter", "frontier", "leonardo", "aws-p5"])
def test_the_shipped_profiles_serve_unchanged_and_ask_for_minutes(user, name):
    shown = user.hpctorch("build", "--site", ROOT / f"sites/{name}.yaml", "--prebuilt", "--dry-run").stdout
    assert "Official wheels" in shown
    assert "#SBATCH --time=15\n" in shown
    assert f"--site {ROOT}/sites/{name}.yaml --prebuilt" in shown


def test_settings_that_only_a_source_build_honours_are_named_and_keep_it_from_being_advertised():
    plain, tuned = (
        load_site_profile("local", settings, {}).site({}) for settings in ([], ["torch.env={USE_X: 1, MAX_JOBS: 2}"])
    )
    assert routes.could_be_prebuilt(plain)
    assert not routes.could_be_prebuilt(tuned)
    assert routes.list_ignored_settings(tuned) == ["torch.env.USE_X"]
    assert (
        batch.make_build_options(load_site_profile("local", ["torch.prebuilt=true", "slurm.time=5"], {}).site({}))[
            "time"
        ]
        == "5"
    )


def test_the_flag_keeps_the_profiles_own_place_for_the_wheels(user):
    site = user.profile(torch={"prebuilt": "./wheels"})
    assert f"from {user.folder}/wheels" in user.hpctorch("build", "--site", site, "--prebuilt", "--dry-run").stdout


@pytest.mark.parametrize(("toolkit", "ideal"), [("13.0", False), ("12.2", False), ("12.9", True), ("", True)])
def test_another_index_is_asked_unless_the_variant_is_ideal(toolkit, ideal):
    assert is_ideal(wheels("cu128")[0], replace(SITE, **CUDA, toolkit=toolkit)) is ideal


@pytest.mark.parametrize(
    ("minor", "cuda", "said"), [(26, 12, "using the site's"), (19, 12, "is older than"), (26, 13, "is for CUDA 13")]
)
def test_the_sites_nccl_is_linked_in_only_if_it_suits_the_wheel(tmp_path, minor, cuda, said):
    """Stand-ins with NCCL's header lines and banner."""
    packages, root, heard = tmp_path / "lib/python3.12/site-packages", tmp_path / "nccl", []
    own = write(packages / "nvidia/nccl/lib/libnccl.so.2", "")
    write(packages / "nvidia_nccl_cu12-2.21.5.dist-info/METADATA", "")
    write(root / "include/nccl.h", f"#define NCCL_MAJOR 2\n#define NCCL_MINOR {minor}\n#define NCCL_PATCH 1\n")
    write(root / "lib/libnccl.so.2", f"NCCL version 2.{minor}.1+cuda{cuda}.2")
    site = load_site_profile("local", ["cuda.arch=8.0", f"cuda.nccl={root}"], {}).site({}, {})
    host = SimpleNamespace(site=site, toolchain=Toolchain("cc", "c++", "c++", ""))
    used = OfficialWheels(host, Pip(None, str(tmp_path), tmp_path, heard.append), "3.12").use_site_nccl(packages)
    assert said in heard[0]
    assert bool(used) == own.is_symlink() == said.startswith("using")


def test_a_key_that_is_gone_says_so(user):
    command = ["build", "--site", "local", "--prebuilt", "--dry-run", "--set", "torch.mpi_source=/sources"]
    assert "torch.mpi_source: unknown key; delete it" in user.hpctorch(*command, code=2).stderr


def test_the_profile_can_name_the_variant():
    assert find_variant(choose_wheel(INDEX, replace(SITE, **CUDA, variant="cu126")), SITE) == "cu126"
    with pytest.raises(NoMatchingWheel, match="there is no variant cu118, only cpu, cu126"):
        choose_wheel(INDEX, replace(SITE, **CUDA, variant="cu118"))


def test_a_dry_run_refuses_a_patch_even_to_upstreams_backend(user):
    patch = write(user.folder / "a.patch", f"--- a/{UPSTREAM_FILE}\n+++ b/{UPSTREAM_FILE}\n@@ -1 +1 @@\n-a\n+b\n")
    command = ["build", "--site", "local", "--prebuilt", "--dry-run", "--set", f"torch.patches={patch}"]
    assert "torch.patches cannot be applied to a finished wheel" in user.hpctorch(*command, code=2).stderr


@pytest.mark.parametrize("python", ["py3-none", "cp310-abi3"])  # torchvision 0.29.2 has the first
def test_a_wheel_for_many_pythons_is_taken(python):
    found = wheels("cpu", tags=f"{python}-manylinux_2_28_x86_64")
    assert choose_wheel(found, SITE) == found[0]


def test_a_fork_with_its_own_cure_is_left_alone(tmp_path):
    """Stand-ins with the few lines that matter. tests/real has upstream's files."""
    early, mpi = "    return GroupMember.NON_GROUP_MEMBER, None\n", "    if backend == Backend.MPI:\n"
    helper = "def _new_process_group_helper():\n"
    faulty = "      MPI_Barrier(MPI_COMM_WORLD);\nMPI_Comm_create(MPI_COMM_WORLD, ranksGroup, &groupComm)\n"

    def needed(python, backend):
        write(tmp_path / "torch/distributed/distributed_c10d.py", python)
        write(tmp_path / "torch/csrc/distributed/c10d/ProcessGroupMPI.cpp", backend)
        return list(cures.find_needed_fixes(tmp_path))

    assert needed(helper + early + mpi, faulty) == ["subgroup-hang"]
    assert needed(mpi + helper + early, faulty) == ["subgroup-hang"]  # as from 2.14
    assert needed(helper + mpi + early, faulty) == []
    assert needed(helper + early + mpi, faulty.replace("Comm_create(", "Comm_create_group(")) == []
