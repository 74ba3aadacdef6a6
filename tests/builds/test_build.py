"""One build of the miniature, with modules and torchvision, and what it is like afterwards."""

import json
import os
import re
import zipfile
from pathlib import Path

import pytest
from support import (
    LAB,
    LMOD,
    User,
    git,
    kill_during,
    mapped,
    miniature,
    run,
    tool,
    write,
)

from hpctorch.commands.pack import is_tagged_too_new
from hpctorch.system import elf

AWKWARD = 'it\'s "a" $(touch pwned) `id` 100% \\ \nsecond line'


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("build"))
    user.site = user.profile(
        modules={"use": [str(LAB / "modules/Core")], "load": ["GCC", "OpenMPI/4"]},
        inputs={"note": {"default": AWKWARD.replace("$", "$$")}},
        setup=['source ./site.sh "$note"', "module is-loaded GCC", "[[ -n $BASH_VERSION ]] && cd /"],
        conda={"python": "3.11"},
        run_env={"GREETING": "${note}"},
        **miniature(user.folder / "sources"),
    )
    write(user.folder / "site.sh", 'export FROM_SETUP="$1"')
    # A caller's shell that would spoil the build if any of it got through.
    write(user.folder / "leak/numpy.py", "raise SystemExit('PYTHONPATH leaked')")
    write(user.folder / "active/bin/mpicc", "#!/bin/sh\nexit 1\n", 0o755)
    hostile = {
        "USE_SITELIB": "1",
        "CMAKE_DISABLE_FIND_PACKAGE_MPI": "1",
        "CXXFLAGS": "-DWRONG_SUM",
        "PYTHONPATH": str(user.folder / "leak"),
        "CONDA_PREFIX": str(user.folder / "active"),
        "PATH": f"{user.folder}/active/bin:{user.env['PATH']}",
    }
    for step in ("fetch torch", "environment tools", "environment", "check", "configure torch"):
        kill_during(user, step, "build", "--site", user.site, env=hostile)
    user.first = user.hpctorch("build", "--site", user.site, env=hostile)
    user.first_build = user.current
    user.first_log = user.hpctorch("logs").stdout
    return user


def test_a_torch_whose_tcp_store_fails_gets_a_warning(user):
    verify = ("verify", "--workspace", user.workspace)
    failing = user.hpctorch(*verify, env={"MINIATURE_NO_LIBUV": "1"}).text
    status = user.hpctorch("status", "--workspace", user.workspace).stdout
    sound = user.hpctorch(*verify).text  # this also restores the manifest that the other tests read
    assert "warning     rendezvous: Gloo, NCCL and torchrun cannot start" in failing
    assert "rendezvous: Gloo" in status
    assert "ok          rendezvous" in sound


def test_it_is_verified_and_gpu_lines_are_not_checked(user):
    found = json.loads((user.current / "manifest.json").read_text())
    levels = {finding["name"]: finding["level"] for finding in found["verify"]}
    assert {
        name: levels[name]
        for name in ("import", "optimiser", "linalg", "nms", "jpeg", "png", "webp", "launch", "mpi", "nccl")
    } == {
        **dict.fromkeys(["import", "optimiser", "linalg", "nms", "jpeg", "png", "webp", "launch", "mpi"], "ok"),
        "nccl": "not checked",
    }
    assert levels["loads-mpi"] == levels["rendezvous"] == "ok"
    assert found["format"] == 1
    assert sorted(path.name.split("-")[:2] for path in user.current.glob("wheels/*")) == [
        ["torch", "2.6.0+mpi"],
        ["torchvision", "0.21.0+mpi"],
    ]
    assert user.first.stdout.startswith(f"build {user.current.name} is verified")
    assert "compile torch: done" in user.first.stderr
    assert "runs again" not in user.first.stderr


def test_the_build_has_the_bytecode_that_the_compile_environment_had(user):
    assert list(user.first_build.glob("env/lib/*/site-packages/__pycache__/six.*.pyc"))


def test_the_same_command_has_nothing_to_do(user):
    runs = set(os.listdir(user.workspace / "logs"))
    assert "nothing to do" in user.build().stdout
    assert "nothing to do" in user.build("torch.env.MAX_JOBS=1", f"paths.tmp={user.folder}").stdout
    assert set(os.listdir(user.workspace / "logs")) == runs


def test_activation_loads_the_modules_and_keeps_text_as_text(user):
    env = json.loads(user.python("import json, os; print(json.dumps(dict(os.environ)))"))
    assert env["LOADEDMODULES"] == "GCC/12.2.0:OpenMPI/4.1.4"
    assert env["GREETING"] == env["FROM_SETUP"] == AWKWARD
    assert env["PWD"] == str(user.folder)
    assert env["PATH"].startswith(f"{user.first_build}/bin:{user.first_build}/env/bin:")
    assert not (user.folder / "pwned").exists()


def test_activation_needs_nothing_from_the_shell(user):
    script = f'. {user.current}/activate.sh && python -c "import torch; print(torch.__version__)"'
    assert run("env", "-i", "/bin/sh", "-c", script).stdout == "2.6.0+mpi\n"


def test_a_build_needs_nothing_from_the_compile_environment(user):
    assert Path(user.python(mapped("libopenblas"))).is_relative_to(user.current)
    assert Path(user.python(mapped("libstdc++"))).is_relative_to(user.current)


def test_a_complex_dot_product_is_right(user):
    dot = "import torch; x = torch.tensor([1+2j, 3-1j], dtype=torch.complex64); print(torch.dot(x, x).tolist())"
    assert user.python(dot) == "(5-2j)"


def test_openblas_shares_torchs_openmp(user):
    assert "openmp" in next(user.current.glob("env/conda-meta/libopenblas-*")).name
    assert "libgomp" in user.python(mapped("omp.so"))
    assert "libomp" not in user.python(mapped("omp.so"))


def test_lmod_sets_a_value_of_several_lines_as_text(user):
    script = f"""
        . {LMOD}/init/bash; module use {user.workspace}/modulefiles; module load pytorch
        printf %s "$GREETING"; module unload pytorch; printf %s "${{GREETING-, and unset}}" """
    loaded = user.run("bash", "-c", script)
    assert loaded.stdout == f"{AWKWARD}, and unset"
    assert loaded.stderr == ""


def test_the_linker_is_not_condas(user):
    links = [line for line in user.first_log.splitlines() if " -shared " in line and ".so" in line]
    assert links
    assert not any("compiler_compat" in line for line in links)


def test_no_dotfile_and_no_checkout_is_touched(user):
    written = [path.relative_to(user.home) for path in user.home.rglob("*") if path.is_file()]
    assert {path.parent for path in written if not path.is_relative_to(".cache/hpctorch/store")} == {
        Path(".local/state/hpctorch")
    }
    assert git(user.folder / "sources/torch", "status", "--porcelain", "--ignored") == ""


def test_current_stays_when_torchvision_fails_verify_and_an_earlier_build_comes_back_without_work(user):
    assert "libjpeg support" in user.build("torchvision.env.TORCHVISION_USE_JPEG=off", code=1).stderr
    assert user.current == user.first_build
    user.build("run_env.ANOTHER=1")
    assert "current again" in user.build().stdout
    assert user.current == user.first_build


def test_packed_wheels_run_on_two_ranks_while_the_workspace_is_away(user):
    packed = json.loads(user.hpctorch("pack", "--json").stdout)
    assert "libmpi.so.40" in packed["target_provides"]["MPI"]
    assert "a libstdc++ with GLIBCXX_3.4.30" in packed["target_provides"]["the system"]
    assert not is_tagged_too_new(Path(packed["wheels"][0]).name)
    assert is_tagged_too_new(re.sub(r"manylinux_2_\d+", "manylinux_2_99", Path(packed["wheels"][0]).name))
    carried = [name for wheel in packed["wheels"] for name in zipfile.ZipFile(wheel).namelist() if ".libs/lib" in name]
    assert {"libopenblas", "libjpeg"} <= {re.sub(r"p?-.*", "", Path(name).name) for name in carried}
    assert not any("libmpi" in name for name in carried)

    venv = user.folder / "elsewhere"
    run(tool("python311", "python=3.11") / "bin/python", "-m", "venv", venv)
    user.run(venv / "bin/pip", "install", "--no-compile", "--no-cache-dir", "numpy", *packed["wheels"])
    assert not any(
        str(user.workspace) in " ".join(elf.read_rpath(path) or []) for path in venv.glob("lib/*/*/torch*/**/*.so")
    )
    program = "import torch, torchvision; d = torch.distributed; d.init_process_group('mpi'); t = torch.tensor([1.0])"
    away = user.workspace.rename(user.folder / "away")
    try:
        result = user.run(
            "mpirun",
            "--oversubscribe",
            "-n",
            "2",
            venv / "bin/python",
            "-c",
            f"{program}; d.all_reduce(t); print(t.tolist())",
        )
    finally:
        away.rename(user.workspace)
    assert result.stdout.count("[2.0]") == 2
