"""Keeps torchrun, accelerate and deepspeed from starting the wrong ranks, and a rank from joining another job."""

from __future__ import annotations

import os
import sys

from . import places

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .startup import Process, Task

# A command that begins with these words starts the ranks of a node itself.
FIRST_WORDS = (
    ("torchrun",),
    ("torchrun_jsc",),
    ("python", "-m", "torch.distributed.run"),
    ("python", "-m", "torch.distributed.launch"),
    ("accelerate", "launch"),
    ("accelerate-launch",),
    ("deepspeed",),
    ("ds",),
)
TRUST_VARIABLE = "HPCTORCH_TRUST_LAUNCHER"
WORLD_VARIABLE = "HPCTORCH_WORLD"
STORE_KEY = "hpctorch/world"


class Guard:
    def __init__(self, task: Task, process: Process) -> None:
        self.task = task
        self.process = process

    def prepare_launcher(self, program: str) -> None:
        """Tell accelerate or deepspeed of the job's nodes. These options come first, so the user's own win."""
        if program == "accelerate" and sys.argv[1:2] == ["launch"]:
            self.process.become_launcher()
            sys.argv[2:2] = self._make_accelerate_options()
        elif program == "accelerate-launch":
            self.process.become_launcher()
            sys.argv[1:1] = self._make_accelerate_options()
        elif program in ("deepspeed", "ds"):
            self.process.become_launcher()
            self._refuse_copies("deepspeed")
            sys.argv[1:1] = self._make_deepspeed_options()
        elif program == "deepspeed.launcher.launch":
            self.process.become_launcher()
            self._refuse_copies("deepspeed")

    def watch_torchrun(self, module: Any) -> None:
        """Check the job before torchrun starts its workers. accelerate and torchrun_jsc go the same way."""
        launch_agent = module.launch_agent

        def launch_checked_agent(config: Any, *arguments: Any, **options: Any) -> Any:
            self.process.become_launcher()
            # With several GPUs in sight, the single worker of every copy would take the first.
            if config.nproc_per_node > 1 or _sees_several_gpus():
                self._refuse_copies("torchrun")
            if config.max_nodes < self.task.size:
                self._refuse(
                    f"torchrun expects {config.max_nodes} node(s), but the job has started it on {self.task.size},"
                    " so each node would train alone. Leave out --standalone and --nnodes."
                )
            try:
                return launch_agent(config, *arguments, **options)
            except module.ChildFailedError as error:
                _, first_failure = error.get_first_failure()
                if first_failure.exitcode < 0:  # a signal has killed the worker
                    self.process.note_crash()
                raise

        module.launch_agent = launch_checked_agent

    def watch_store(self, module: Any) -> None:
        """Make each rank check that the store at MASTER_PORT is its own job's. torch lets in any rank that connects."""
        create_store = getattr(module, "_create_c10d_store", None)
        if create_store is None:
            return

        def create_checked_store(host: str, port: int, rank: int, size: int, *arguments: Any, **options: Any) -> Any:
            store = create_store(host, port, rank, size, *arguments, **options)
            world = self._name_world(size)
            if rank == 0:
                # Under torchrun even rank 0 is only a client, and must not overwrite another job's name.
                store.compare_set(STORE_KEY, "", world)
            found = store.get(STORE_KEY).decode()
            if found != world:
                raise RuntimeError(
                    f"hpctorch: this rank of job {world} has reached the ranks of job {found} at {host}:{port}."
                    " Two jobs use the same MASTER_PORT. Do not set MASTER_PORT, and each job gets a port of its own."
                )
            self.process.rank = str(rank)
            self.process.register(has_joined=True)
            return store

        module._create_c10d_store = create_checked_store

    def _name_world(self, size: int) -> str:
        """Name the ranks that belong together. A world that is not exactly one step's tasks may span several steps."""
        if os.environ.get(WORLD_VARIABLE):
            return os.environ[WORLD_VARIABLE]
        if size == self.task.size:
            return f"{self.task.job}.{self.task.step}"
        return self.task.job

    def _make_accelerate_options(self) -> list[str]:
        options = []
        if self.task.size > 1:
            options += [f"--num_machines={self.task.size}", f"--machine_rank={self.task.rank}"]
            options.append(f"--main_process_ip={os.environ.get('MASTER_ADDR', '')}")
        options.append(f"--main_process_port={os.environ['MASTER_PORT']}")
        if "PET_NPROC_PER_NODE" in os.environ:
            options.append(f"--num_processes={self.task.size * int(os.environ['PET_NPROC_PER_NODE'])}")
        return options

    def _make_deepspeed_options(self) -> list[str]:
        options = [f"--master_port={os.environ['MASTER_PORT']}"]
        if self.task.size == 1 or os.environ.get(TRUST_VARIABLE):
            return options
        if not self.process.folder or "PET_NPROC_PER_NODE" not in os.environ:
            if not any(word.startswith(("--hostfile", "-H")) for word in sys.argv):
                self._refuse("deepspeed has no hostfile, so each node would train alone. Use `hpctorch sbatch --run`.")
            return options
        # Without ssh, deepspeed only counts the lines and their slots.
        hostfile = os.path.join(self.process.folder, "hostfile")
        with open(hostfile, "w") as file:
            for node in range(self.task.size):
                file.write(f"node{node} slots={os.environ['PET_NPROC_PER_NODE']}\n")
        address = os.environ["MASTER_ADDR"]
        return [
            *options,
            f"--hostfile={hostfile}",
            "--no_ssh",
            f"--node_rank={self.task.rank}",
            f"--master_addr={address}",
        ]

    def _refuse_copies(self, launcher: str) -> None:
        if self.task.on_node > 1:
            self._refuse(
                f"{launcher} was started {self.task.on_node} times on node {places.get_node_name()}, and each copy"
                " would start ranks of its own. Give `hpctorch sbatch` the option --ranks-by command, or run one task"
                " on each node."
            )

    def _refuse(self, problem: str) -> None:
        if os.environ.get(TRUST_VARIABLE):
            return
        sys.stderr.write(f"hpctorch: {problem} If this is what you want, set {TRUST_VARIABLE}=1.\n")
        sys.stderr.flush()
        self.process.note_crash()
        # While Python starts, it would only print an exception and go on.
        os._exit(1)


def _sees_several_gpus() -> bool:
    return any("," in os.environ.get(name, "") for name in ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"))
