"""How `check` and `verify` start programs, so that what passes the one passes the other."""

import re
import shlex

from hpctorch import data

# Whatever the job has asked for, and also from inside another step.
TWO_UNDER_SRUN = ("srun", "--nodes=1", "--ntasks=2", "--ntasks-per-node=2", "--overlap", "--overcommit")


def two_ranks(launcher: str) -> list[str]:
    return [*shlex.split(launcher), "-n", "2"]


def plugin_in(launcher: str) -> str:
    return "".join(re.findall(r"^(?:\S*/)?srun .*--mpi[= ](\w+)", launcher))


def with_launch_settings() -> list[str]:
    """Runs the command that follows it. It comes after activation, since a container may take no variables in."""
    known = data.variables()
    defaults = " ".join(f'{name}="${{{name}-{value}}}"' for name, value in known.launch.items())
    lines = [
        f"export {defaults}",
        "export SLURM_EXPORT_ENV=ALL",  # sbatch --export=NONE would reach srun, whose ranks would then find no python
        f'[ "${{SLURM_NTASKS:-1}}" -gt 1 ] || unset {" ".join(known.per_task)}',
        'exec "$@"',
    ]
    return ["/bin/sh", "-c", "; ".join(lines), "launch"]
