"""Started by the workspace's `ninja` script: python -m hpctorch.prefill SETTINGS BUILD_FOLDER NINJA_ARGUMENT..."""

import os
import sys
from pathlib import Path

from hpctorch.prefill.filling import Prefill
from hpctorch.prefill.shim import NINJA_FAILED, Settings
from hpctorch.system import files
from hpctorch.system.executor import Executor


def _print_unbuffered(text: str) -> None:
    os.write(1, os.fsencode(f"{text}\n"))


def main() -> int:
    """Fill ccache with what Ninja is about to compile. The script then runs Ninja, unless this returns NINJA_FAILED."""
    settings = files.read_record(Path(sys.argv[1]), Settings)
    build_folder = Path(sys.argv[2])
    ninja_arguments = sys.argv[3:]
    env = dict(os.environ)
    for name, value in settings.restored.items():
        if value is None:
            env.pop(name, None)
        else:
            env[name] = value
    prefill = Prefill(settings, Executor(env), build_folder, _print_unbuffered)
    if not prefill.run(ninja_arguments):
        return NINJA_FAILED
    return 0


sys.exit(main())
