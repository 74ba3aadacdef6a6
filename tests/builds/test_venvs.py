"""A user's own packages and shells on top of the miniature, with the real pip, uv, tcsh, fish, ipykernel and Lmod."""

import json
import sys
from pathlib import Path

import pytest
from support import HPCTORCH, LAB, LMOD, User, list_installed, miniature, wheel_that_needs, write

AWKWARD = 'it\'s "a" $HOME `id` ! \\ é'
UV = Path(sys.executable).with_name("uv")
SHOW = "import json, os, torch; print(json.dumps({**os.environ, 'torch': torch.__file__}))"


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("venvs"))
    user.env["PIP_CACHE_DIR"] = str(user.cache / "pip")
    write(user.folder / "modules/ffmpeg/6", "#%Module\nprepend-path PATH /opt/ffmpeg/bin\nsetenv FFMPEG 6\n")
    for name, needs, version in (
        ("timm", "torch", "1"),
        ("timm", "torch", "2"),
        ("torch", "nvidia-nccl-cu12", "2.9.0"),
    ):
        wheel_that_needs(user.folder / "index", name, needs, version)
    wheel_that_needs(user.folder / "index", "nvidia_nccl_cu12", "torch")
    own = user.environment(
        user.folder / "own", "python=3.11", "pip", "numpy", "openblas=*=*openmp*", "libgomp", "wheel"
    )
    write(own / "etc/conda/activate.d/data.sh", '[[ -n $CONDA_PREFIX ]] && export HOOKED="$CONDA_PREFIX/share"\n')
    # Stands in for torchrun, which tests/real has.
    write(own / "bin/launcher", f"#!{own}/bin/python\nimport timm; print(timm.__file__)\n", 0o755)
    user.site = user.profile(
        modules={"use": [str(LAB / "modules/Core")], "load": ["GCC", "OpenMPI"]},
        conda={"env": str(own)},
        torch=miniature(user.folder / "sources")["torch"],
        torchvision=False,
        run_env={"GREETING": AWKWARD.replace("$", "$$")},
    )
    user.said = user.build().stdout
    user.first, user.venv = user.current, user.folder / "mine"
    user.offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(user.folder / "index")}
    user.uv = f"{UV} --no-cache {{}} --no-index --find-links {user.folder}/index"
    user.hpctorch("venv", user.venv)
    return user


def assert_it_is_active(user, env):
    assert env["torch"].startswith(f"{user.first}/")
    assert env["GREETING"] == AWKWARD
    assert env["HOOKED"] == f"{user.first}/env/share"
    assert env["LOADEDMODULES"] == "GCC/12.2.0:OpenMPI/4.1.4"
    assert env["VIRTUAL_ENV"] == str(user.venv)


@pytest.mark.parametrize(
    ("shell", "script"),
    [("bash", "activate"), ("dash", "activate"), ("tcsh", "activate.csh"), ("fish", "activate.fish")],
)
def test_every_shell_gets_the_same_environment_and_deactivate_restores_it(user, shell, script):
    source = "." if shell == "dash" else "source"
    lines = [
        "env -0 >before",
        *[f"{source} {user.venv}/bin/{script}"] * 2,
        f'python -c "{SHOW}"',
        "deactivate",
        "env -0 >after",
    ]
    write(user.folder / "script", "\n".join([*lines, ""]))
    # The script starts in a shell that has another module, and a value that activation replaces.
    start = f". {LMOD}/init/bash; module use {user.folder}/modules; module load ffmpeg; exec {shell} script"
    said = user.run("bash", "-c", start, env={"GREETING": f"earlier {AWKWARD}\nsecond line", "LANG": "C.UTF-8"})
    assert_it_is_active(user, json.loads(said.stdout))
    assert "has unloaded these modules: ffmpeg/6" in said.stderr
    before, after = (set((user.folder / name).read_text().split("\0")) for name in ("before", "after"))
    assert before == after


def test_the_prompt_of_fish_still_sees_the_last_status(user):
    script = (
        f"function fish_prompt; echo $status; end; source {user.venv}/bin/activate.fish; sh -c 'exit 3'; fish_prompt"
    )
    assert user.run("fish", "-c", script).stdout == f"({user.venv.name}) 3\n"


def test_a_folder_with_a_shells_own_characters_works_in_every_shell(user):
    venv = user.folder / "R&D;(1)!x#*?[a]{b}<>|~"
    user.hpctorch("venv", venv)
    (user.folder / "odd").symlink_to(venv)
    for shell, script in (("bash", "activate"), ("tcsh", "activate.csh"), ("fish", "activate.fish")):
        lines = [f"source odd/bin/{script}", 'python -c "import sys; print(sys.prefix)"', "deactivate", "env", ""]
        said = user.run(shell, write(user.folder / "script", "\n".join(lines)))
        assert said.stdout.splitlines()[0] == str(venv)
        assert said.stdout.count(venv.name) == 1
        assert said.stderr == ""


def test_hpctorch_stays_at_hand_and_prints_a_job_for_the_active_venv(user):
    activate = f". {sys.prefix}/bin/activate; . {user.venv}/bin/activate"
    for options in ("", f"--workspace {user.workspace}", f"--build {user.first.name}"):
        printed = user.run("bash", "-c", f"{activate}; hpctorch sbatch --site {user.site} --run true {options}").stdout
        assert f". {user.venv}/bin/activate || exit" in printed
    assert user.run("bash", "-c", f"{activate}; unset VIRTUAL_ENV; deactivate").text == ""


def test_a_job_for_ones_own_active_build_has_the_request_of_that_builds_site(user, tmp_path):
    write(tmp_path / "test.yaml", f"extends: {user.site}\nslurm: {{partition: mine, time: 5}}")
    script = f". {user.venv}/bin/activate; hpctorch sbatch --run true"
    assert "--partition=mine" in user.run("bash", "-c", script, env={"HPCTORCH_SITES": str(tmp_path)}).stdout
    assert "no profile recognises this machine" in user.run("bash", "-c", script).stderr


def test_modules_stay_when_the_build_is_already_loaded_and_the_module_runs_the_hooks(user):
    load = f". {LMOD}/init/bash; module use {user.folder}/modules {user.workspace}/modulefiles"
    script = f"{load}; module load ffmpeg pytorch/{user.first.name}; . {user.venv}/bin/activate; echo $FFMPEG $HOOKED"
    assert user.run("bash", "-c", script).text.split() == ["6", f"{user.first}/env/share"]


@pytest.mark.parametrize(
    ("shell", "script"), [("bash", "activate"), ("tcsh", "activate.csh"), ("fish", "activate.fish")]
)
def test_deactivate_keeps_a_later_module_and_a_purge_is_noticed(user, shell, script):
    show, activate = "printenv LOADEDMODULES", f"source {user.venv}/bin/{script}"
    lines = [
        f"source {LMOD}/init/{shell}",
        f"module use {user.folder}/modules",
        activate,
        "module load ffmpeg",
        "deactivate",
    ]
    lines += [show, "printenv PATH", f"source {user.venv}/bin/{script}", "module purge"]
    lines += [f"{user.venv}/bin/hpctorch-run {show}", f"bash -c '. {user.venv}/bin/activate; {show}'"]
    said = user.run(shell, write(user.folder / "script", "\n".join([*lines, ""]))).stdout.split()
    assert said == ["ffmpeg/6", f"/opt/ffmpeg/bin:{user.env['PATH']}", *["GCC/12.2.0:OpenMPI/4.1.4"] * 2]


def test_an_editor_and_the_wrapper_need_no_activation(user):
    assert_it_is_active(user, json.loads(user.run(user.venv / "bin/python", "-c", SHOW).stdout))
    assert user.run(user.venv / "bin/python3", "-c", "import sys; print(sys.prefix)").stdout.strip() == str(user.venv)
    assert_it_is_active(user, json.loads(user.run(user.venv / "bin/hpctorch-run", "python", "-c", SHOW).stdout))
    assert "launch with: mpirun --bind-to none hpctorch-run python train.py" in user.said
    show = ["python", "-c", "import os, torch; print(*map(os.getenv, ['RANK', 'WORLD_SIZE', 'MASTER_PORT']))"]
    ranks = user.run("mpirun", "--oversubscribe", "-n", "2", user.first / "bin/hpctorch-run", *show).stdout
    first, second = (line.split() for line in sorted(ranks.splitlines()))
    assert first[:2] == ["0", "2"]
    assert second == ["1", "2", first[2]]


def test_a_jupyter_kernel_has_the_builds_environment(user):
    venv = user.folder / "notebooks"
    name = user.hpctorch("venv", venv, "--kernel", "--build", user.first.name).stdout.partition("kernel ")[2].split()[0]
    client = f"""
from jupyter_client.manager import run_kernel
import os
with run_kernel(kernel_name={name!r}, env={{"HOME": os.environ["HOME"], "PATH": "/usr/bin:/bin"}}) as kernel:
    kernel.execute_interactive({SHOW!r}, timeout=60)"""
    env = json.loads(user.run(venv / "bin/python", "-c", client).stdout)
    assert_it_is_active(user, {**env, "VIRTUAL_ENV": env["VIRTUAL_ENV"].replace("notebooks", "mine")})


def test_two_projects_with_the_same_folder_names_keep_a_kernel_each(user):
    venvs = [user.folder / owner / "paper/.venv" for owner in ("a", "b")]
    for venv in venvs:
        user.hpctorch("venv", venv, "--kernel", "--build", user.first.name, env={"PIP_COMPILE": "0"})
    kernels = [json.loads(path.read_text()) for path in user.home.glob(".local/share/jupyter/kernels/*paper*/*.json")]
    assert sorted(kernel["argv"][0] for kernel in kernels) == [f"{venv}/bin/python" for venv in venvs]
    assert len({kernel["display_name"] for kernel in kernels}) == 2


def test_uv_pip_keeps_the_builds_torch_and_the_builds_scripts_see_the_venv(user):
    venv = user.folder / "by-uv"
    user.hpctorch("venv", venv, "--build", user.first.name)
    said = user.run("sh", "-c", f". {venv}/bin/activate && {user.uv.format('pip install')} timm && launcher").stdout
    assert list_installed(venv) == ["timm-2"]
    assert said.startswith(f"{venv}/")


def test_the_override_that_takes_torch_out_of_a_uv_project_keeps_the_builds_torch(user):
    venv = user.folder / "project/.venv"
    user.hpctorch("venv", venv, "--build", user.first.name)
    override = "[tool.uv]\noverride-dependencies = [\"torch; sys_platform == 'none'\"]\n"
    project = '[project]\nname = "mine"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = ["torch", "timm"]\n'
    write(venv.parent / "pyproject.toml", project + override)
    script = f'cd project && {user.uv.format("sync")} && {user.uv.format("run")} python -c "{SHOW}"'
    assert json.loads(user.run("sh", "-c", script).stdout)["torch"].startswith(f"{user.first}/")
    assert list_installed(venv) == ["timm-2"]


def test_a_requirements_file_is_installed_without_its_torch_and_moves_to_another_build(user):
    (user.folder / "base.txt").write_text("Torch==2.9.0 \\\r\n  # pinned\r\nnvidia-nccl-cu12==1\r\n", "utf-16")
    write(user.folder / "requirements.txt", "-r base.txt\n-c limits.txt\ntimm  # models\ngit+file:///x#egg=torchaudio")
    write(user.folder / "limits.txt", "timm<2\ntorch>=2.9\n")
    old, new = user.folder / "old", user.folder / "new"
    said = user.hpctorch("venv", old, "-r", "requirements.txt", "--build", user.first.name, env=user.offline).stdout
    assert "belong to another torch: Torch==2.9.0, nvidia-nccl-cu12==1" in said.replace("torch>=2.9, ", "")
    assert "torchaudio is not installed" in said
    assert list_installed(old) == ["timm-1"]

    second = user.build("run_env.SECOND=1", "--keep-current").stdout.split()[1]
    assert user.current == user.first
    assert "nothing to do" in user.build("run_env.SECOND=1", "--keep-current").stdout
    user.hpctorch("venv", new, "--from", old, "--build", second[-8:-3], env=user.offline)
    assert list_installed(new) == ["timm-1"]
    assert second in user.run(new / "bin/python", "-c", "import timm, torch; print(torch.__file__)").stdout


def test_a_fault_stops_a_script_that_evaluates_doctors_exports(user):
    script = f'. {user.first}/activate.sh; eval "$({HPCTORCH} doctor --export $0)"; echo went on'
    assert user.run("sh", "-c", script, "--timeout=100").stdout == "went on\n"
    broken = write(user.folder / "broken/torch.py", "raise ImportError('broken')")
    assert user.run("sh", "-c", script, "--timeout=100", env={"PYTHONPATH": str(broken.parent)}, code=1).stdout == ""
    assert user.run("sh", "-c", script, "--python=/nowhere", code=1).stdout == ""


def test_a_printed_job_examines_its_own_environment_and_not_the_printing_shells(user):
    shadow = write(user.folder / "shadow/torch.py", "raise ImportError('broken')").parent
    printed = user.hpctorch("sbatch", "--site", user.site, "--run", "echo ran", env={"PYTHONPATH": str(shadow)}).stdout
    script = write(user.folder / "job.sh", printed.replace("mpirun ", "mpirun -n 1 "))
    assert user.run("bash", script).stdout == "ran\n"
    assert user.run("bash", script, env={"PYTHONPATH": str(shadow)}, code=1).stdout == ""
    assert sys.executable not in printed


def test_status_use_and_clean_all_with_several_builds(tmp_path):
    user = User(tmp_path).with_a_plain_build()
    user.build("run_env.HUB_TOKEN=hunter2hunter2")
    details = user.status()["details"]
    assert [(each["route"], each["extras"]) for each in details.values()] == [("source", [])] * 2
    assert details[user.current.name]["options"].endswith("run_env.HUB_TOKEN=***'")
    assert "several builds" in user.hpctorch("use", "2.6", code=2).stderr
    user.hpctorch("use", user.first_build.name[:-2])
    assert user.current == user.first_build

    edited = write(user.workspace / "src/torch/mine.txt", "an edit")
    assert "mine.txt was edited" in user.hpctorch("clean", "--all", code=2).stderr
    edited.unlink()
    assert "inodes" in user.hpctorch("clean", "--all").stdout
    assert {path.name for path in user.workspace.glob("[!.]*")} == {
        "builds",
        "current",
        "logs",
        "modulefiles",
        "state",
        "tmp",
    }
    assert "is verified" in user.hpctorch("verify").stdout
    assert "compil" not in user.build().stderr
