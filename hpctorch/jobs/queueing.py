"""Puts a run's frozen request into Slurm's queue."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from hpctorch.slurm import batch, client
from hpctorch.system import files, own_python
from hpctorch.workspace.lock import Owner
from hpctorch.workspace.runs import RunRecord
from hpctorch.workspace.state import Workspace


def own_start(build_arguments: Sequence[str]) -> list[str]:
    """Script lines that start this hpctorch again."""
    return batch.pinned_body(own_python.command("hpctorch"), build_arguments)


def queue(workspace: Workspace, run: RunRecord, owner: Owner, options: Mapping[str, str], cwd: str) -> str:
    """Returns the job, which from then on holds the workspace."""
    files.write_text(run.script, batch.script(options, own_start(["--job", str(run.frozen)])), files.PRIVATE)
    try:
        job = client.submit(run.script, batch.arguments(options), cwd)
    except client.Refused as refusal:
        if (fewer := batch.after_refusal(options, str(refusal))) == options:
            raise
        return queue(workspace, run, owner, fewer, cwd)
    run.record_job(job)
    workspace.lock.hand_over(replace(owner, job=job, is_batch=True))
    return job
