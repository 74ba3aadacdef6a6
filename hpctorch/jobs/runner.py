"""What runs the steps, and how a run holds the workspace meanwhile."""

import contextlib
import os
from collections.abc import Iterator
from typing import Protocol

from hpctorch.jobs.container import ContainerRunner
from hpctorch.jobs.local import LocalRunner
from hpctorch.jobs.requeue import Requeuer
from hpctorch.site.model import Site
from hpctorch.slurm.client import JobEnvironment
from hpctorch.workspace.lock import Owner
from hpctorch.workspace.request import Request
from hpctorch.workspace.runs import FAILED, INTERRUPTED, REQUEUED, RUNNING, SUCCEEDED, Result, RunRecord
from hpctorch.workspace.state import Workspace


class Runner(Protocol):
    request: Request
    site: Site
    workspace: Workspace

    def report_if_up_to_date(self) -> str:
        """Say that the build is up to date, if that can be seen without holding the workspace, or else nothing."""

    def run(self, run: RunRecord) -> Result:
        """Run the steps that this host can run."""


def make_runner(request: Request, *, submits: bool) -> Runner:
    """Make the runner for this process or for a container, and set the profile's proxy."""
    proxy = request.profile.site(request.caller).proxy
    if proxy:
        # In this process's own environment, since it downloads too.
        os.environ.update(dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), proxy))
    if "container" in request.profile.tree:
        return ContainerRunner(request, submits=submits)
    return LocalRunner(request, submits=submits)


@contextlib.contextmanager
def hold_workspace(workspace: Workspace, run: RunRecord, owner: Owner) -> Iterator[None]:
    """Create, lock and read the workspace, and record a failure or an interruption of the block.

    The lock stays held after a normal exit, so the block must call `record_success` or hand the lock to a job.
    """
    with workspace.use_private_umask():
        workspace.create()
        workspace.lock.acquire(owner)
        try:
            workspace.read()
            run.outcome.status = RUNNING
            run.save()
            if owner.is_batch:
                run.record_job(owner.job)
                Requeuer(workspace, run, owner)
                resumes = JobEnvironment().is_restarted or run.outcome.requeues
                run.say(f"job {owner.job} {'resumes' if resumes else 'starts'} on {owner.host}")
            yield
        except KeyboardInterrupt:
            # A job keeps the lock, since Slurm may run it again; the lock lapses when Slurm says that it is over.
            if not owner.is_batch:
                workspace.lock.release()
            if run.outcome.status != REQUEUED:
                run.outcome.status = INTERRUPTED
                run.save()
            raise
        except Exception as error:
            if run.outcome.status != REQUEUED:  # else Slurm's TERM reached a compiler before it reached us
                workspace.lock.release()
                with contextlib.suppress(OSError):  # the disk may be full
                    run.end(FAILED, str(error), getattr(error, "exit_code", 1))
            raise


def record_success(workspace: Workspace, run: RunRecord, result: Result) -> str:
    """Release the workspace, record that the run has succeeded, and return the result's message."""
    workspace.lock.release()  # first, so that whoever sees the result finds the workspace free
    run.end(SUCCEEDED, result.message, 0)
    return result.message
