"""How to start this very hpctorch again, however it was installed."""

import os
import shlex
import site
import sys
from pathlib import Path

import hpctorch

# A Python from a module may need these.
VARIABLES = ("LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONHOME")
OUTER = "HPCTORCH_JOB_"


def _own_variables() -> dict[str, str]:
    variables = {name: os.environ[name] for name in VARIABLES if name in os.environ}
    home = str(Path(hpctorch.__file__).parent.parent)
    if home not in (*site.getsitepackages(), site.getusersitepackages()):  # where this Python looks by itself
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [home, variables.get("PYTHONPATH")]))
    return variables


def command(module: str) -> list[str]:
    return ["env", *(f"{name}={value}" for name, value in _own_variables().items()), sys.executable, "-m", module]


def in_a_job(module: str) -> str:
    """Shell text. The job's own values are set aside, so that `outer_environment` can hand them on."""
    frozen = _own_variables()
    kept = [f'{OUTER}{name}="${{{name}-}}"' for name in VARIABLES]
    own = [f"{name}={shlex.quote(frozen.get(name, ''))}" for name in VARIABLES]
    return " \\\n  ".join([" ".join(kept), " ".join(own), shlex.join([sys.executable, "-m", module])])


def outer_environment() -> dict[str, str]:
    env = dict(os.environ)
    for name in (name for name in VARIABLES if OUTER + name in env):
        env[name] = env.pop(OUTER + name)
        if not env[name]:
            del env[name]
    return env
