"""A uv project trains on two nodes with the examples, and a colleague repeats it from its record."""

import re
import shutil

import pytest
from support import ROOT, PrebuiltUser, commit, link_commands, list_installed, write

PROJECT = """\
[project]
name = "paper"
version = "1"
requires-python = "==3.11.*"
dependencies = ["torch==2.13.0", "transformers", "accelerate", "lightning", "submitit"]
"""


@pytest.fixture(scope="module")
def project(user):
    folder = shutil.copytree(ROOT / "examples", user.folder / "paper")
    write(folder / "pyproject.toml", PROJECT)
    commands = link_commands(user.folder / "commands")
    env = {"PATH": f"{commands}:{user.env['PATH']}", "UV_CACHE_DIR": str(user.cache / "uv"), "UV_LINK_MODE": "copy"}
    said = user.activated(f"cd {folder} && uv sync --compile-bytecode", env=env)
    assert "warning" not in said.stderr
    return folder


def train(user, project, example):
    """Run an example with the line in its docstring, and return its final loss."""
    command, nodes = re.search(r"sbatch --run '(.+)' --nodes (\d)", (project / example).read_text()).groups()
    script = user.write_job(command, "--venv", project / ".venv", nodes=nodes)
    log = user.queue(script, f"--chdir={project}").wait()
    found = re.search(r"final loss ([\d.]+) on 2 ranks with mpi", log)
    assert found, log
    return float(found[1])


def test_uv_installs_all_of_the_lock_but_torch_and_its_libraries(project):
    assert 'name = "nvidia-nccl' in (project / "uv.lock").read_text()
    names = [name.partition("-")[0] for name in list_installed(project / ".venv")]
    assert "lightning" in names
    assert not [name for name in names if name in ("torch", "triton") or name.startswith(("nvidia", "cuda"))]


@pytest.mark.parametrize("example", ["train_ddp.py", "train_lightning.py"])
def test_an_example_learns_on_two_nodes(user, project, example):
    # Before training, the loss is about 3.5.
    assert train(user, project, example) < 0.6


def test_the_program_for_submitit_in_the_docs_runs(user, project):
    program = (ROOT / "docs/examples.md").read_text().partition("```python\n")[2].partition("```")[0]
    said = user.run("timeout", 200, project / ".venv/bin/python", write(user.folder / "submit.py", program))
    assert said.stdout.splitlines()[-1] == "[3.0, 3.0]"


def test_a_colleague_gets_the_same_packages_and_the_same_loss_in_a_new_workspace(user, project, slurm, tmp_path):
    loss = train(user, project, "train_trainer.py")
    assert loss < 1.9
    caches = {"PIP_CACHE_DIR": str(user.cache / "pip"), "UV_CACHE_DIR": str(user.cache / "uv")}
    said = user.hpctorch("record", project / ".venv", "--out", project / "hpctorch-record", env=caches).stdout
    assert "cannot repeat" not in said
    commit(project)

    colleague = PrebuiltUser(tmp_path, OMPI_MCA_mpi_yield_when_idle="1", **caches, **slurm)
    colleague.site = colleague.profile(slurm={"partition": "a100", "time": "1:00:00", "cpus-per-task": 2, "mem": "6G"})
    colleague.run("git", "clone", project, "paper")
    colleague.hpctorch("repeat", "paper/hpctorch-record", "paper/.venv", "--site", colleague.site)
    again = colleague.folder / "paper"
    assert (again / ".venv/hpctorch-build").resolve().is_relative_to(colleague.workspace)
    assert list_installed(again / ".venv") == list_installed(project / ".venv")
    assert train(colleague, again, "train_trainer.py") == loss
