"""Which MPI backend a build gets, and where hpctorch's own calls itself usable."""

import pytest
from hpctorch_mpi import launcher
from support import write

from hpctorch.plan.planner import make_dry_plan
from hpctorch.site.load import load_site_profile
from hpctorch.site.mpi_backend import UPSTREAM_FILE


def list_packages(*settings):
    return list(make_dry_plan(load_site_profile("local", ["torchvision=false", *settings], {}).site({})).packages)


@pytest.mark.parametrize(
    ("settings", "packages"),
    [
        (["torch.version=2.5.1"], ["torch", "hpctorch-mpi"]),
        (["torch.ref=v2.6.0"], ["torch", "hpctorch-mpi"]),
        (["torch.version=2.4.1"], ["torch"]),
        (["torch.ref=my-branch"], ["torch"]),
        (["torch.source=/my/fork"], ["torch"]),
        (["torch.source=/my/fork", "torch.editable=true"], ["torch"]),
        (["torch.source=/my/fork", "mpi.backend=hpctorch"], ["torch", "hpctorch-mpi"]),
        (["mpi.backend=upstream"], ["torch"]),
        (["torch.prebuilt=true"], ["hpctorch-mpi"]),
        (["torch.prebuilt=true", "mpi.backend=upstream"], ["hpctorch-mpi"]),
    ],
)
def test_the_default_is_ours_unless_upstreams_may_be_what_the_user_wants(settings, packages):
    assert list_packages(*settings) == packages


@pytest.mark.parametrize(("patched", "is_ours"), [(UPSTREAM_FILE, False), ("torch/nn/init.py", True)])
def test_a_patch_to_upstreams_backend_keeps_that_backend(tmp_path, patched, is_ours):
    patch = write(tmp_path / "a.patch", f"--- a/{patched}\n+++ b/{patched}\n@@ -1 +1 @@\n-a\n+b\n")
    assert ("hpctorch-mpi" in list_packages(f"torch.patches={patch}")) is is_ours


@pytest.mark.parametrize(
    ("variables", "is_usable"),
    [
        ("", True),
        ("OMPI_COMM_WORLD_SIZE=4", True),
        ("PMI_SIZE=4 WORLD_SIZE=4 SLURM_STEP_NUM_TASKS=2", True),
        ("SLURM_STEP_NUM_TASKS=4 PMIX_RANK=0 WORLD_SIZE=4", True),
        ("PALS_RANKID=0 WORLD_SIZE=4", True),
        ("WORLD_SIZE=2", False),
        ("SLURM_STEP_NUM_TASKS=2 PMIX_RANK=0 WORLD_SIZE=8", False),
        ("SLURM_STEP_NUM_TASKS=4 WORLD_SIZE=4", False),
        ("OMPI_COMM_WORLD_SIZE=4 WORLD_SIZE=1", False),
    ],
)
def test_mpi_is_offered_only_where_its_world_is_the_jobs(variables, is_usable):
    assert launcher.is_mpi_usable(dict(pair.split("=") for pair in variables.split())) is is_usable


def test_a_foreign_launcher_is_refused_before_mpi_starts():
    with pytest.raises(RuntimeError, match=r"world size is 2, but MPI's is 1\..*srun hpctorch-run python"):
        launcher.check_before_start({}, world_size=2)


def test_tasks_that_mpi_did_not_connect_are_refused_after_it_has_started():
    with pytest.raises(RuntimeError, match=r"world size is 4, but MPI's is 1\..*--mpi option"):
        launcher.check_after_start({"SLURM_STEP_NUM_TASKS": "4"}, world_size=None, mpi_size=1)
