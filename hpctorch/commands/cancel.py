"""`hpctorch cancel`: stop the job or process that holds a workspace's lock."""

import os
import signal
import time

from hpctorch.errors import BuildError
from hpctorch.slurm import client
from hpctorch.workspace.lock import Owner
from hpctorch.workspace.state import Workspace

STOP_TIMEOUT_SECONDS = 90


def cancel_build(workspace: Workspace) -> str:
    """Stop the running build, wait for it to release the lock, and return the message for the user."""
    holder = workspace.lock.find_holder()
    if not holder:
        return f"nothing is running in {workspace.layout.root}"
    if holder.is_batch:
        client.cancel(holder.job)
    elif holder.is_local:
        os.kill(holder.pid, signal.SIGTERM)
    else:
        raise BuildError(
            f"{holder} has locked this workspace; stop it there or, if it is gone, delete {workspace.lock.folder}"
        )
    _wait_until_stopped(workspace, holder)
    return f"cancelled {holder}; run the same build command again to resume"


def _wait_until_stopped(workspace: Workspace, cancelled: Owner) -> None:
    """Wait until the cancelled run gives up the lock. Also cancel any job that the run has just submitted."""
    deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
    while True:
        holder = workspace.lock.find_holder()
        if not holder or holder.run != cancelled.run:
            return
        if holder.is_batch and holder.job != cancelled.job:
            client.cancel(holder.job)
        if time.monotonic() > deadline:
            raise BuildError(f"{cancelled} was told to stop, but is still running")
        time.sleep(1)
