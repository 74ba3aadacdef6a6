"""`hpctorch cancel`: stops whatever holds a workspace."""

import os
import signal
import time

from hpctorch.errors import BuildError
from hpctorch.slurm import client
from hpctorch.workspace.state import Workspace

STOP_SECONDS = 90


def cancel(workspace: Workspace) -> str:
    holder = workspace.lock.holder()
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
    deadline = time.monotonic() + STOP_SECONDS
    while (now := workspace.lock.holder()) and now.run == holder.run:
        if now.is_batch and now.job != holder.job:  # it has just submitted a job to continue
            client.cancel(now.job)
        if time.monotonic() > deadline:
            raise BuildError(f"{holder} was told to stop, but is still running")
        time.sleep(1)
    return f"cancelled {holder}; run the same build command again to resume"
