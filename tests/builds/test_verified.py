"""A verified build stays what it was, or says that it is not. One workspace serves the whole file."""

import json
import shutil

import pytest
from support import LMOD, User, edit_in_secret, miniature, tool, wheel_that_needs, with_cuda

VERSION = "import torch; print(torch.__version__)"


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("verified"))
    user.site = user.profile(
        conda={"python": "3.11"}, torch=miniature(user.folder / "sources")["torch"], torchvision=False
    )
    user.index = user.folder / "index"
    for name, requirement, version in [
        ("fits", "torch>=2", "1"),
        ("too_new", "torch>=9", "1"),
        ("torch", "numpy", "9"),
    ]:
        wheel_that_needs(user.index, name, requirement, version)
    user.build()
    user.first = user.current
    return user


@pytest.fixture(autouse=True)
def back_to_the_first_build(user):
    yield
    if user.current != user.first:
        user.hpctorch("use", user.first.name)


def activated(user, command, **options):
    return user.run("dash", "-c", f". {user.current}/activate.sh && {command}", **options)


def concerns(user):
    return {each["name"]: each["summary"] for each in user.status()["concerns"].get(user.current.name, ())}


@pytest.mark.parametrize(
    "damage", ["replaced", "purged library", "purged dependency", "edited dependency", "no guard", "no environment"]
)
def test_damage_is_noticed_and_repaired_without_a_compile(user, damage):
    prefix = user.current / "env"
    activated(user, f"pip install --no-index --find-links {user.index} fits")
    if damage == "replaced":
        activated(user, f"PIP_CONFIG_FILE=/dev/null pip install --no-index --find-links {user.index} --upgrade torch")
    elif damage == "no guard":
        (prefix / "built-for-this-cluster.txt").unlink()
    elif damage == "edited dependency":
        edit_in_secret(prefix / "lib/python3.11/site-packages/numpy/ma/core.py")
    elif damage == "no environment":
        shutil.rmtree(prefix)
        assert "is gone" in activated(user, "true", code=1).stderr
        for home in (LMOD, tool("tmod", "environment-modules")):
            load = f". {home}/init/bash; module use {user.workspace}/modulefiles; module load pytorch"
            assert "gone" in user.run("bash", "-c", load, code=1).stderr
    else:
        lost = "torch/lib/libtorch_cpu.so" if damage == "purged library" else "numpy/ma/core.py"
        (prefix / "lib/python3.11/site-packages" / lost).unlink()
    assert "damaged" in concerns(user)
    assert "damaged" in user.hpctorch("verify", code=1).stdout
    if damage != "no environment":
        assert "damaged" in user.hpctorch("doctor", "--python", prefix / "bin/python", code=1).stdout

    for spare in (user.workspace / "wheels", user.home / ".cache/hpctorch/store"):
        shutil.rmtree(spare, ignore_errors=True)
    said = user.build().stderr
    assert "repairing" in said
    assert "compil" not in said
    assert concerns(user) == {}
    assert user.python(f"import numpy.ma{'' if damage == 'no environment' else ', fits'}; {VERSION}") == "2.6.0+mpi"


def test_upgrading_a_package_or_removing_ones_own_is_no_damage(user):
    user.build("run_env.UPGRADED=1")
    activated(user, f"pip install --no-index --find-links {user.index} fits")
    (user.current / "activate.sh").unlink()
    user.build("run_env.UPGRADED=1")  # seals the environment again
    activated(user, "pip uninstall --yes fits")
    wheel_that_needs(user.index, "typing_extensions", "numpy", version="99")
    activated(user, f"pip install --no-index --find-links {user.index} --upgrade typing_extensions")
    assert concerns(user) == {}


def test_verify_runs_the_checks_again_and_a_failure_stays_until_it_passes(user):
    failed = user.hpctorch("verify", code=1, env={"OMPI_MCA_pml": "none-such"})
    assert "failed a check" in failed.stdout
    assert "mpi" in concerns(user)["failed"]
    said = user.build().stderr
    assert "verify: done" in said
    assert "install" not in said
    assert concerns(user) == {}
    findings = json.loads(user.hpctorch("verify", "--build", user.first.name, "--json").stdout)
    assert {"blas", "linalg", "mpi", "loads-mpi"} <= {each["name"] for each in findings if each["level"] == "ok"}


def test_a_gpu_build_says_that_it_has_not_run_on_one_and_is_not_published(user):
    """MINIATURE_GPU stands in for a GPU."""
    assert "but it has not run on a GPU" in user.build(*with_cuda()).stdout
    assert "untested" in concerns(user)
    modulefile = next(user.current.glob("modulefiles/*/*.lua"))
    assert "has not run on a GPU" in modulefile.read_text()
    assert "cannot be published" in user.build(*with_cuda("publish=everyone"), code=1).stderr
    assert user.status()["published"] == {}

    user.hpctorch("verify", env={"MINIATURE_GPU": "8"})
    assert "GPU" not in user.hpctorch("verify").stdout.splitlines()[-1]
    assert concerns(user) == {}
    assert "has not run" not in modulefile.read_text() + user.build(*with_cuda()).stdout


def test_what_doctor_calls_a_fault_fails_verify(user):
    second_runtime = tool("llvm-openmp", "python=3.8", "_openmp_mutex=*=*_llvm") / "lib/libomp.so"
    assert "two OpenMP runtimes" in user.build(f"run_env.LD_PRELOAD={second_runtime}", code=1).stderr
    assert user.current == user.first


def test_clean_spares_the_current_build_and_one_under_a_venv_unless_forced(user):
    user.build("run_env.SPARE=1")
    spare = user.current
    assert "it is the current build" in user.hpctorch("clean", "--build", spare.name, code=2).stderr
    user.hpctorch("venv", "R&D")
    user.run(user.folder / "R&D/bin/pip", "install", "--no-index", "--find-links", user.index, "fits")
    user.run(user.folder / "R&D/bin/pip", "install", "--no-index", "--find-links", user.index, "too_new", code=1)
    user.hpctorch("use", user.first.name)
    assert "R&D is built on it" in user.hpctorch("clean", "--build", spare.name, code=2).stderr
    user.hpctorch("clean", "--build", spare.name, "--force")
    assert not spare.exists()
