"""Compiles hpctorch-mpi against the torch that is installed. hpctorch runs this as one step of a build."""

import os
from pathlib import Path

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

PACKAGE = Path("hpctorch_mpi")


def list_private_files() -> list[str]:
    """List the files of the private copy of mpi4py, which hpctorch puts into the package before it builds the wheel."""
    return [str(path.relative_to(PACKAGE)) for path in (PACKAGE / "private").rglob("*") if path.is_file()]


setup(
    name="hpctorch-mpi",
    version=os.environ.get("BUILD_VERSION", "0"),
    description="An MPI backend for torch.distributed",
    packages=[PACKAGE.name],
    package_data={PACKAGE.name: list_private_files()},
    entry_points={"torch.backends": ["mpi = hpctorch_mpi:load"]},
    cmdclass={"build_ext": BuildExtension},
    ext_modules=[
        CppExtension(
            "hpctorch_mpi._glue",
            ["glue.cpp"],
            extra_compile_args=["-O2", "-g0", "-DUSE_DISTRIBUTED", "-fvisibility=hidden"],
            extra_link_args=["-Wl,-rpath,$ORIGIN/../torch/lib"],
        )
    ],
)
