"""The layouts that start from a user's environment, and the ways of finding a conda."""

import os

import pytest
from support import SYSTEM_PATH, mapped, miniature, run, tool, wheel_that_needs, write

from hpctorch.envs import conda, prefixes
from hpctorch.system.executor import Executor, Log


def snapshot(prefix):
    return {path: path.lstat().st_mtime_ns for path in prefix.rglob("*") if not path.is_dir()}


def own_environment(user, *more):
    return user.environment(user.home / ".conda/envs/mine", "python=3.11", "pip", "numpy", "openblas", *more)


def site_for(user, **conda):
    return user.profile(conda=conda, torch=miniature(user.folder / "sources")["torch"], torchvision=False)


def test_a_clone_keeps_pips_packages_and_loses_condas_mpi(user):
    existing = own_environment(user, "openmpi=4.1.5=h*")
    user.run(existing / "bin/python", "-m", "pip", "install", "tabulate")
    before = snapshot(existing)
    site = site_for(user, env="mine")

    refused = user.hpctorch("build", "--site", site, "--set", "conda.in_place=true", code=1)
    assert "has conda's openmpi" in refused.stderr

    assert "removing conda's openmpi" in user.hpctorch("build", "--site", site).stderr
    assert user.python(mapped("libmpi.so")).startswith("/usr/lib/")
    assert user.python("import shutil; print(shutil.which('mpirun'))") == "/usr/bin/mpirun"
    assert user.python("import tabulate; print(tabulate.__file__)").startswith(str(user.current))
    assert str(user.current) in (user.current / "env/bin/tabulate").read_text()
    assert snapshot(existing) == before
    assert "pthreads" in next(existing.glob("conda-meta/libopenblas-*")).name
    assert "openmp" in next(user.current.glob("env/conda-meta/libopenblas-*")).name

    user.run(existing / "bin/python", "-m", "pip", "install", "iniconfig")
    assert "compil" not in user.hpctorch("build", "--site", site).stderr
    assert user.python("import iniconfig; print(iniconfig.__file__)").startswith(str(user.current))


def test_in_place_installs_into_the_environment_with_a_micromamba_of_its_own(user):
    existing = own_environment(user)
    user.env["PATH"] = SYSTEM_PATH
    site = site_for(user, env=str(existing), in_place=True)
    assert "installing micromamba" in user.hpctorch("build", "--site", site).stderr
    assert run(existing / "bin/python", "-c", "import torch; print(torch.__version__)").stdout == "2.6.0+mpi\n"
    assert user.python("import sys; print(sys.prefix)") == str(existing)
    assert not {"cmake", "ccache"} & set(prefixes.read_conda_records(existing))
    assert "nothing to do" in user.hpctorch("build", "--site", site).stdout
    assert sorted(os.listdir(user.home / ".conda")) == ["envs"]

    before = snapshot(existing)
    failed = user.hpctorch("build", "--site", site, "--set", "torch.env.CXXFLAGS=-DWRONG_SUM", code=1)
    assert {path: time for path, time in snapshot(existing).items() if path.suffix != ".pyc"} == {
        path: time for path, time in before.items() if path.suffix != ".pyc"
    }
    assert f"it was not installed into {existing}" in failed.stderr
    assert "nothing to do" in user.hpctorch("build", "--site", site).stdout


def test_conda_pip_fetches_no_other_torch_nor_what_that_needs(user):
    index = user.folder / "index"
    wheel_that_needs(index, "models", "torch")
    wheel_that_needs(index, "pictures", "torchvision")
    wheel_that_needs(index, "torch", "iniconfig", version="9")
    wheel_that_needs(index, "torchvision", "numpy", version="9")
    user.site, user.env["PIP_FIND_LINKS"] = site_for(user, python="3.11"), str(index)
    user.build(f"conda.pip=models @ file://{index}/models-1-py3-none-any.whl", "--until", "environment")
    installed = {path.name.split("-")[0] for path in user.workspace.glob("env/lib/*/site-packages/*.dist-info")}
    assert installed & {"models", "torch", "iniconfig"} == {"models"}
    setting = f"conda.pip=pictures @ file://{index}/pictures-1-py3-none-any.whl"
    assert "that this build does not make" in user.build(setting, "--until", "environment", code=1).stderr


def test_numpy_alone_does_not_bring_in_the_pthreads_openblas(user):
    user.site = site_for(user, python="3.11")
    user.build("torch.env.BLAS=Generic", "conda.packages=libopenblas", "--until", "environment")
    assert "openmp" in next(user.workspace.glob("env/conda-meta/libopenblas-*")).name


@pytest.mark.parametrize("name", ["base", "{root}"])
def test_base_is_refused(user, name):
    root = tool("conda", "conda", "mamba", "python=3.11")
    site = site_for(user, root=str(root), env=name.format(root=root), in_place=True)
    assert "is a base environment" in user.hpctorch("build", "--site", site, code=2).stderr


@pytest.mark.parametrize("program", ["conda", "mamba"])
def test_a_sites_conda_or_mamba_writes_neither_to_base_nor_to_home(user, program):
    root = tool("conda", "conda", "mamba", "python=3.11")
    write(user.home / ".condarc", "channels: [a-channel-that-must-not-be-used]\n")
    before = {path for path in snapshot(root) if path.suffix != ".pyc"}
    if "SSL_CERT_FILE" in user.env:  # mamba would trust only its own list
        user.env["MAMBA_SSL_VERIFY"] = user.env["SSL_CERT_FILE"]
    executor = Executor(user.env, Log(user.folder / "log"))
    manager = conda.Conda(str(root / "bin" / program), executor, ["conda-forge"], user.cache / program)
    manager.create(user.folder / "first", ["tzdata"])
    manager.install(user.folder / "first", ["ca-certificates"])
    manager.clone(user.folder / "first", user.folder / "second", offline=True)
    manager.drop(user.folder / "second", ["tzdata"])
    assert list(prefixes.read_conda_records(user.folder / "second")) == ["ca-certificates"]
    assert os.listdir(user.home) == [".condarc"]
    assert {path for path in snapshot(root) if path.suffix != ".pyc"} == before
