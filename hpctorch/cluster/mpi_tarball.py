"""An Open MPI that comes as a tarball and runs from wherever it is unpacked, as HPC-X does."""

import contextlib
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hpctorch.errors import BuildError, UsageError
from hpctorch.plan.identity import fingerprint
from hpctorch.system.executor import Executor


@dataclass(frozen=True)
class UnpackedMpi:
    programs: Sequence[str]
    libraries: Sequence[str]
    variables: Mapping[str, str]

    def add_to_environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return a copy of `env` in which this MPI's programs and libraries are found first."""
        extended = dict(env)
        for name, folders in (("PATH", self.programs), ("LD_LIBRARY_PATH", self.libraries)):
            entries = [*folders, env.get(name, "")]
            extended[name] = ":".join(entry for entry in entries if entry)
        extended.update(self.variables)
        return extended


def unpack(tarball: Path, parent: Path, env: Mapping[str, str]) -> UnpackedMpi:
    """Unpack an MPI tarball below `parent`, unless that was done before, and find its programs and libraries.

    Each tarball gets a separate folder, which verified builds go on using.
    """
    if not tarball.is_file():
        raise UsageError(f"mpi.tarball: there is no file {tarball}")
    folder = parent / fingerprint(tarball.name, tarball.stat().st_size, tarball.stat().st_mtime_ns)
    if not folder.exists():
        _extract_atomically(tarball, folder, env)
    mpi_home = _find_mpi_home(tarball, folder)
    # The tarball's other folders hold plugins and benchmarks, of which some would shadow the site's libraries.
    components = [mpi_home, *(mpi_home.parent / name for name in ("ucx", "ucc", "hcoll", "sharp"))]
    return UnpackedMpi(
        programs=_list_subfolders(components, "bin"),
        libraries=_list_subfolders(components, "lib", "lib64"),
        variables={"OPAL_PREFIX": str(mpi_home)},
    )


def _extract_atomically(tarball: Path, folder: Path, env: Mapping[str, str]) -> None:
    folder.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=folder.parent) as scratch:
        content = Path(scratch, "content")
        content.mkdir()
        Executor(env).output("tar", "--extract", "--no-same-owner", "--file", tarball, cwd=content, timeout=None)
        with contextlib.suppress(OSError):  # another build was quicker
            content.rename(folder)


def _find_mpi_home(tarball: Path, folder: Path) -> Path:
    """Find the folder that holds bin/mpicc, at most two levels down in the unpacked tarball."""
    for pattern in ("bin/mpicc", "*/bin/mpicc", "*/*/bin/mpicc"):
        wrappers = sorted(folder.glob(pattern))
        if wrappers:
            return wrappers[0].parent.parent
    raise BuildError(f"mpi.tarball: {tarball} contains no bin/mpicc")


def _list_subfolders(parents: Sequence[Path], *names: str) -> list[str]:
    """List the folders with these names that exist in each of the parents."""
    subfolders = []
    for parent in parents:
        for name in names:
            if (parent / name).is_dir():
                subfolders.append(str(parent / name))
    return subfolders
