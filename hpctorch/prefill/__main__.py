"""Started by the workspace's `ninja` script: python -m hpctorch.prefill SETTINGS BUILD_FOLDER NINJA_ARGUMENT..."""

import os
import sys
from pathlib import Path

from hpctorch.prefill.filling import Prefill
from hpctorch.prefill.shim import NINJA_FAILED, Settings
from hpctorch.system import files
from hpctorch.system.executor import Executor

settings = files.read_record(Path(sys.argv[1]), Settings)
executor = Executor({name: value for name, value in {**os.environ, **settings.restored}.items() if value is not None})
prefill = Prefill(settings, executor, Path(sys.argv[2]), lambda text: os.write(1, os.fsencode(f"{text}\n")))
sys.exit(0 if prefill.run(sys.argv[3:]) else NINJA_FAILED)
