"""Imports mpi4py: the user's own if there is one, and otherwise the private copy in this package."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

# The copy is not on sys.path, because Lightning starts MPI in every script as soon as mpi4py is installed.
PRIVATE = Path(__file__).with_name("private")


def import_mpi() -> ModuleType:
    """Import `mpi4py.MPI`. That loads the MPI library and, unless `mpi4py.rc` says otherwise, starts MPI."""
    if "mpi4py" not in sys.modules and importlib.util.find_spec("mpi4py") is None:
        sys.path.append(str(PRIVATE))
        try:
            importlib.import_module("mpi4py")
        finally:
            sys.path.remove(str(PRIVATE))
    return importlib.import_module("mpi4py.MPI")
