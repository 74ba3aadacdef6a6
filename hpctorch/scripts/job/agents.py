"""Starts an agent on each node of the job, in one step beside the user's, and talks to the agents."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
import time
from typing import Any

from . import places

# The folder that holds this package.
TOOLS = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
START_SECONDS = 600
# The job's options for its tasks would not suit a step with one task on each node.
TASK_VARIABLES = (
    "SLURM_NTASKS",
    "SLURM_NPROCS",
    "SLURM_CPUS_PER_",
    "SRUN_CPUS_PER_",
    "SLURM_GPUS",
    "SLURM_TRES_",
    "SLURM_GPU_BIND",
    "SLURM_DISTRIBUTION",
    "SLURM_LABELIO",
)
STARTER = "import sys; sys.path.insert(0, sys.argv[1]); from hpctorch_job import node; node.main(sys.argv[2])"


class Agents:
    """The agents of all nodes. What they say without being asked goes into `events`."""

    def __init__(self, count: int, events: queue.SimpleQueue[tuple[str, Any]]) -> None:
        self.count = count
        self.events = events
        self.answers: queue.SimpleQueue[tuple[str, str, Any]] = queue.SimpleQueue()
        self.srun: subprocess.Popen[bytes] | None = None

    def start(self, env: dict[str, str], kill_wait: float) -> None:
        shape = [f"--nodes={self.count}", f"--ntasks={self.count}", "--ntasks-per-node=1"]
        options = ["--overlap", "--mpi=none", "--cpu-bind=none", "--kill-on-bad-exit=0", "--wait=0", "--quiet"]
        python = [f"{sys.base_prefix}/bin/python3", "-I", "-S", "-c", STARTER]
        command = ["srun", "--job-name=hpctorch", *shape, *options, *python, TOOLS, str(kill_wait)]
        kept = {name: value for name, value in env.items() if not name.startswith(TASK_VARIABLES)}
        # In a session of its own, srun does not pass on a signal that was meant for the batch script.
        self.srun = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=kept, start_new_session=True
        )
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def are_running(self) -> bool:
        return self.srun is not None and self.srun.poll() is None

    def _listen(self) -> None:
        assert self.srun
        assert self.srun.stdout
        pieces: dict[str, str] = {}
        for line in self.srun.stdout:
            _, mark, answer = os.fsdecode(line).partition(places.ANSWER_MARK)
            if not mark:  # a site's task prolog may print too
                continue
            node, piece = answer.split()
            if piece != "end":
                pieces[node] = pieces.get(node, "") + piece
                continue
            kind, content = json.loads(bytes.fromhex(pieces.pop(node)))
            if kind in ("warned", "stacks wanted", "leaving"):
                self.events.put((kind, node))
            else:
                self.answers.put((kind, node, content))

    def send(self, *request: object) -> None:
        if self.srun and self.srun.stdin:
            with contextlib.suppress(BrokenPipeError):
                os.write(self.srun.stdin.fileno(), json.dumps(request).encode() + b"\n")

    def collect(self, kind: str, seconds: float) -> dict[str, Any]:
        """Return each node's answer of this kind. Nodes that do not answer in time are left out."""
        deadline = time.monotonic() + seconds
        answers: dict[str, Any] = {}
        while len(answers) < self.count and self.are_running and time.monotonic() < deadline:
            with contextlib.suppress(queue.Empty):
                found, node, content = self.answers.get(timeout=0.2)
                if found == kind:
                    answers[node] = content
        return answers

    def stop(self, seconds: float) -> None:
        """Have the agents remove their folders, and wait for that."""
        self.send("stop")
        if self.srun:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.srun.wait(seconds)
