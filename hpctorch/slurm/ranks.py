"""How `check` and `verify` start programs, so that both commands pass and fail alike."""

import re
import shlex

from hpctorch import data

# Starts two ranks whatever the job has asked for, and also from inside another step.
TWO_UNDER_SRUN = ("srun", "--nodes=1", "--ntasks=2", "--ntasks-per-node=2", "--overlap", "--overcommit")


def make_two_rank_prefix(launcher: str) -> list[str]:
    """Make the command prefix with which a launcher starts two ranks."""
    return [*shlex.split(launcher), "-n", "2"]


def parse_srun_plugin(launcher: str) -> str:
    """Return the MPI plugin that a launcher names, or "" unless the launcher is srun with --mpi."""
    match = re.match(r"(?:\S*/)?srun .*--mpi[= ](\w+)", launcher)
    if not match:
        return ""
    return match[1]


def make_launch_prefix() -> list[str]:
    """Make the command prefix that sets the variables which a launcher needs, and then runs the rest of the command.

    The prefix goes after activation, since a container may take no variables in.
    """
    variables = data.variables()
    defaults = " ".join(f'{name}="${{{name}-{value}}}"' for name, value in variables.launch.items())
    lines = [
        f"export {defaults}",
        "export SLURM_EXPORT_ENV=ALL",  # sbatch --export=NONE would reach srun, whose ranks would then find no python
        f'[ "${{SLURM_NTASKS:-1}}" -gt 1 ] || unset {" ".join(variables.per_task)}',
        'exec "$@"',
    ]
    return ["/bin/sh", "-c", "; ".join(lines), "launch"]
