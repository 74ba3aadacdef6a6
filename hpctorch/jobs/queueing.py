"""Put a run's stored request into Slurm's queue."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from hpctorch.slurm import batch, client
from hpctorch.system import files, own_python
from hpctorch.workspace.lock import Owner
from hpctorch.workspace.runs import RunRecord
from hpctorch.workspace.state import Workspace


def make_build_lines(build_arguments: Sequence[str]) -> list[str]:
    """Return the lines of a batch script that run `build` with this installation of hpctorch."""
    return batch.make_pinned_body(own_python.make_module_command("hpctorch"), build_arguments)


def queue_job(workspace: Workspace, run: RunRecord, owner: Owner, options: Mapping[str, str], cwd: str) -> str:
    """Submit a job for the run, hand the workspace's lock to that job, and return the job's id.

    If Slurm refuses --requeue, submit again without that option.
    """
    body = make_build_lines(["--job", str(run.frozen)])
    files.write_text(run.script, batch.render_build_script(options, body), files.PRIVATE)
    try:
        job = client.submit(run.script, batch.format_sbatch_arguments(options), cwd)
    except client.JobRefused as refusal:
        fewer_options = batch.drop_refused_requeue(options, str(refusal))
        if fewer_options == options:
            raise
        return queue_job(workspace, run, owner, fewer_options, cwd)
    run.record_job(job)
    workspace.lock.hand_over(replace(owner, job=job, is_batch=True))
    return job
