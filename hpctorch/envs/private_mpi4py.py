"""Provides the copy of mpi4py that hpctorch's MPI backend carries. It must load the site's MPI."""

from __future__ import annotations

import re
import shutil
import tempfile
from pathlib import Path

from hpctorch import data
from hpctorch.cluster import toolchain
from hpctorch.envs.guard import UNGUARDED
from hpctorch.envs.pip import Pip, PipFailed
from hpctorch.plan import pip
from hpctorch.plan.identity import fingerprint
from hpctorch.system import files, loader
from hpctorch.system.executor import Executor

# Where the copy goes in the backend's source tree.
IN_TREE = "hpctorch_mpi/private"
# This loads the MPI library without starting MPI, which a login node may not allow.
LOAD = (
    "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI; "
    "print(MPI.__file__); print(open('/proc/self/maps').read())"
)


class PrivateMpi4py:
    """The download of mpi4py: its unpacked binary wheel, its sources, or nothing if the build has mpi4py anyway."""

    def __init__(self, folder: Path, prefix: str) -> None:
        self.binary = folder / "mpi4py-binary"
        self.sources = folder / "mpi4py-sources"
        self._prefix = prefix

    def describe(self) -> str:
        """Say which mpi4py is here. The text ends with a digest of its files."""
        for folder, origin in ((self.binary, "its binary wheel"), (self.sources, "its sources")):
            if folder.is_dir():
                paths = [folder / name for name in files.walk(folder)]
                digest = fingerprint([files.compute_sha256(path) for path in paths if path.is_file()])
                return f"it carries {data.backend().mpi4py}, from {origin} ({digest})"
        return "it uses the build's own mpi4py"

    def fetch_binary(self, source: Pip, wrapper: str) -> bool:
        """Unpack mpi4py's wheel, and tell whether there is one that loads the libraries that the wrapper links."""
        options = ["--only-binary=:all:", "--no-deps", "--no-compile", f"--target={self.binary}"]
        try:
            source.install([data.backend().mpi4py], *options)
        except PipFailed as failure:
            if not failure.missing or failure.has_lost_contact:
                raise
            return False
        extension = self._find_extension_for(source.executor, wrapper)
        if extension is None:
            files.remove(self.binary)
            return False
        # Without the modules for other MPIs, a job that finds another MPI fails instead of loading it.
        for path in self.binary.glob("mpi4py/MPI.*.so"):
            if path.name != extension:
                path.unlink()
        return True

    def put_into(self, tree: Path, compiling: Executor, scratch: Path) -> None:
        """Copy the binary wheel's files into the backend's tree, or compile the sources into it."""
        target = tree / IN_TREE
        files.remove(target)
        if self.binary.is_dir():
            shutil.copytree(self.binary, target)
        elif self.sources.is_dir():
            copy = scratch / self.sources.name
            files.remove(copy)
            shutil.copytree(self.sources, copy)
            arguments = ["install", "--no-build-isolation", "--no-compile", f"--target={target}", str(copy)]
            compiling.with_env({"MPICC": compiling.env["CC"], **UNGUARDED}).run(
                pip.make_offline_command(self._prefix, *arguments)
            )
            # pip notes the temporary folder there, which is of no use to anyone.
            for record in target.glob("*.dist-info/direct_url.json"):
                record.unlink()

    def _find_extension_for(self, executor: Executor, wrapper: str) -> str | None:
        """Name the wheel's module that mpi4py imports here, if that loads the same MPI as the wrapper's programs."""
        with tempfile.TemporaryDirectory(dir=self.binary.parent) as scratch:
            libraries = loader.resolve_libraries(
                executor, toolchain.compile_mpi_test_program(executor, wrapper, Path(scratch))
            )
        pattern = data.libraries().roles["mpi"]
        linked = {str(Path(path).resolve()) for name, path in libraries.items() if re.match(pattern, name)}
        answer = executor.capture(f"{self._prefix}/bin/python", "-B", "-c", LOAD, cwd=self.binary)
        extension, _, maps = answer.out.partition("\n")
        loaded = set(re.findall(r"/\S+$", maps, re.MULTILINE))
        if answer.ok and linked and linked <= loaded:
            return Path(extension).name
        return None
