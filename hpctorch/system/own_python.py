"""How to start this very hpctorch again, however it was installed."""

import os
import shlex
import site
import sys
from pathlib import Path

import hpctorch

# A Python from a module may need these.
VARIABLES = ("LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONHOME")
# In a job, the job's values of VARIABLES are saved under names with this prefix.
SAVED_PREFIX = "HPCTORCH_JOB_"


def _collect_python_variables() -> dict[str, str]:
    """Collect the variables that this Python needs in order to start and to import hpctorch."""
    variables = {name: os.environ[name] for name in VARIABLES if name in os.environ}
    import_folder = str(Path(hpctorch.__file__).parent.parent)
    default_folders = (*site.getsitepackages(), site.getusersitepackages())
    if import_folder not in default_folders:
        entries = [import_folder]
        if variables.get("PYTHONPATH"):
            entries.append(variables["PYTHONPATH"])
        variables["PYTHONPATH"] = os.pathsep.join(entries)
    return variables


def make_module_command(module: str) -> list[str]:
    """Make the command that runs a module of hpctorch with this Python."""
    assignments = [f"{name}={value}" for name, value in _collect_python_variables().items()]
    return ["env", *assignments, sys.executable, "-m", module]


def make_job_command(module: str) -> str:
    """Make the shell text with which a batch script runs a module of hpctorch with this Python.

    The text saves the job's values of VARIABLES, so that hpctorch can restore them for the commands that it starts.
    """
    variables = _collect_python_variables()
    save_job_values = " ".join(f'{SAVED_PREFIX}{name}="${{{name}-}}"' for name in VARIABLES)
    set_python_values = " ".join(f"{name}={shlex.quote(variables.get(name, ''))}" for name in VARIABLES)
    run_module = shlex.join([sys.executable, "-m", module])
    return " \\\n  ".join([save_job_values, set_python_values, run_module])


def restore_job_environment() -> dict[str, str]:
    """Return this process's environment, with the values restored that the batch script saved."""
    env = dict(os.environ)
    for name in VARIABLES:
        if SAVED_PREFIX + name not in env:
            continue
        saved_value = env.pop(SAVED_PREFIX + name)
        if saved_value:
            env[name] = saved_value
        else:
            env.pop(name, None)
    return env
