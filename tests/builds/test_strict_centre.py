"""A real Slurm and Lmod as some centres have them: no --requeue, drained nodes, a read-only software tree."""

import json

import pytest
from support import LMOD, User, mapped, miniature, run, slurm_lab, wait_for, write

from hpctorch.diagnose.checks import CHECKS

FILTER = """
function slurm_job_submit(job, partitions, user)
  if job.requeue == 1 then
    slurm.log_user("--requeue option is not supported")
    return slurm.ERROR
  end
  return slurm.SUCCESS
end
function slurm_job_modify() return slurm.SUCCESS end
"""


@pytest.fixture(scope="module")
def software(tmp_path_factory):
    return tmp_path_factory.mktemp("software")


@pytest.fixture(scope="module")
def strict_slurm(software):
    with slurm_lab("JobRequeue=0\nJobSubmitPlugins=lua", FILTER, read_only=software) as variables:
        yield variables


@pytest.fixture(scope="module")
def user(tmp_path_factory, strict_slurm):
    user = User(tmp_path_factory.mktemp("strict"), **strict_slurm)
    user.site = user.profile(
        check={"skip": [name for name in CHECKS if name not in ("slurm", "ranks")]},
        torch=miniature(user.folder / "sources")["torch"],
        torchvision=False,
        conda={"python": "3.11"},
        mpi={"launcher": "srun --mpi=pmix"},
        slurm={"partition": "a100", "time": "20", "cpus-per-task": 2, "mem": "3G"},
    )
    return user


def last_job(user):
    return user.status()["run"]["job"]


def test_a_job_that_cannot_be_requeued_submits_its_successor_and_srun_starts_two_ranks(user, gate):
    # This Slurm is older than 23.11, so the variable stands in for srun's inheriting cpus-per-task.
    inheriting = "setup=export SRUN_CPUS_PER_TASK=2 SLURM_EXPORT_ENV=NONE"
    process = user.start("build", "--site", user.site, "--set", inheriting, env=gate.env)
    gate.wait()
    first = last_job(user)
    user.run("scancel", "--batch", "--signal=USR1", first)
    wait_for(lambda: "was submitted to continue" in process.output.read_text())
    gate.wait()
    assert user.status()["run"]["job"] != first
    assert "locked by job" in user.hpctorch("clean", "--workspace", user.workspace, code=1).stderr
    gate.open()
    assert process.wait() == 0, process.output.read_text()
    assert process.output.read_text().count("configure torch: done") == 1


def test_a_tree_that_jobs_cannot_write_to_gets_its_build_from_scratch(user, software):
    tree = ["--workspace", software / "torch"]
    assert "--set paths.scratch=DIR" in user.build(*tree, code=1).stderr

    settings = [*tree, f"paths.scratch={user.workspace}"]
    assert "compil" not in user.build(*settings).stderr.partition(f"into {software}/torch")[2]
    assert "nothing to do" in user.build(*settings).stdout
    build = (software / "torch/current").resolve()
    checked = {each["name"]: each["level"] for each in json.loads((build / "manifest.json").read_text())["verify"]}
    assert checked["blas"] == "ok"
    assert checked["mpi"] == "ok"
    assert checked["loads-mpi"] == "ok"

    program = f"{mapped('')}; torch.distributed.init_process_group('mpi')"
    job = ["srun", "--mpi=pmix", "-n2", "sh", "-c", f'. {build}/activate.sh && python -c "$0"', program]
    loaded = user.run(*job).stdout
    assert str(build) in loaded
    assert str(user.workspace) not in loaded


def test_compute_nodes_with_another_cpu_are_refused_before_the_job(user):
    # Stands in for Arm nodes.
    wrapper = write(
        user.folder / "arm/scontrol", '#!/bin/sh\n/usr/bin/scontrol "$@" | sed s/Arch=x86_64/Arch=aarch64/\n', 0o755
    )
    said = user.build("torch.env.VARIANT=arm", env={"PATH": f"{wrapper.parent}:{user.env['PATH']}"}, code=1).stderr
    assert "the nodes of a100 are aarch64" in said


def test_a_job_is_queued_while_the_nodes_are_drained(user):
    user.run("scontrol", "update", "NodeName=n[1-2]", "State=DRAIN", "Reason=test")
    try:
        said = user.build("torch.env.VARIANT=drained", "--detach")
        assert "2 node(s) are drained or down" in said.stderr
        assert user.status()["run"]["slurm"].startswith("PENDING")
        user.hpctorch("cancel", "--workspace", user.workspace)
        assert "sbatch refused the job" in user.build("torch.env.VARIANT=drained", "slurm.gres=gpu:9", code=1).stderr
        user.run("scontrol", "update", "NodeName=n1", "State=RESUME")
        assert "would reject" in user.build("torch.env.VARIANT=drained", "slurm.gres=gpu:9", code=1).stderr
    finally:
        user.run("scontrol", "update", "NodeName=n[1-2]", "State=RESUME", code=None)


@pytest.mark.parametrize(
    "script",
    [
        'sbatch "$@" && echo "Maintenance starts on Tuesday"',
        'sbatch "$@" >/dev/null || exit; echo "sbatch: error: Socket timed out on send/recv operation" >&2; exit 1',
    ],
)
def test_the_job_is_found_whatever_a_wrapper_makes_of_sbatchs_answer(user, script):
    wrapper = write(user.folder / "wrappers/sbatch", f"#!/bin/sh\nPATH=/usr/bin\n{script}\n", 0o755)
    path = {"PATH": f"{wrapper.parent}:{user.env['PATH']}"}
    said = user.build("torch.env.VARIANT=wrapped", "slurm.hold=true", "check.skip+=slurm", "--detach", env=path)
    queued = user.run("squeue", "--noheader", "--states=pending", "--format=%i").stdout.strip()
    assert said.stdout.startswith(f"job {queued} is building")
    user.hpctorch("cancel", "--workspace", user.workspace)


def test_the_centres_own_ninja_ccache_and_pytorch_module_stay_out_of_the_way(user):
    centre = user.folder / "centre"
    for name in ("ninja", "ccache"):
        write(centre / "bin" / name, "#!/bin/sh\nexit 1\n", 0o755)
    for name, text in {
        "tools/1": f"prepend-path CMAKE_PREFIX_PATH {centre}",
        "pytorch/99": "",
        "darshan/1": "",
    }.items():
        write(centre / "modules" / name, f"#%Module\n{text}\n")
    modules = f"modules={{use: {centre}/modules, load: tools/1, unload: darshan}}"
    settings = [modules, "torch.env.PYTORCH_BUILD_VERSION=2.6.0+site", "mpi.launcher=mpirun", "--here"]
    settings += [f"torch.env.LDFLAGS=-Wl,-rpath,{centre}/stubs:{centre}/lib"]
    assert f"may load {centre}/modules/pytorch" in user.build(*settings).stderr

    renamed = user.build(*settings, "module_name=pytorch-mpi")
    assert "may load" not in renamed.stderr
    assert "compil" not in renamed.stderr
    job = f""". {LMOD}/init/bash; module use {centre}/modules {user.workspace}/modulefiles
        module load darshan pytorch-mpi
        echo $LOADEDMODULES; python -c 'import torch; print(torch.__version__)'"""
    assert user.run("bash", "-c", job).stdout.split() == [f"tools/1:pytorch-mpi/{user.current.name}", "2.6.0+site"]
    assert not list(user.workspace.glob(f"modulefiles/pytorch/{user.current.name}*"))
    rpaths = run("sh", "-c", f"readelf -d {user.current}/env/lib/python3.11/site-packages/torch/lib/*.so").stdout
    assert f"{centre}/lib" in rpaths
    assert f"{centre}/stubs" not in rpaths
