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

    def applied_to(self, env: Mapping[str, str]) -> dict[str, str]:
        paths = {"PATH": self.programs, "LD_LIBRARY_PATH": self.libraries}
        joined = {name: ":".join(filter(None, [*folders, env.get(name)])) for name, folders in paths.items()}
        return {**env, **joined, **self.variables}


def unpack(tarball: Path, parent: Path, env: Mapping[str, str]) -> UnpackedMpi:
    """Each tarball gets a folder of its own, which verified builds go on using."""
    if not tarball.is_file():
        raise UsageError(f"mpi.tarball: there is no file {tarball}")
    folder = parent / fingerprint(tarball.name, tarball.stat().st_size, tarball.stat().st_mtime_ns)
    if not folder.exists():
        parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=parent) as scratch:
            content = Path(scratch, "content")
            content.mkdir()
            Executor(env).output("tar", "--extract", "--no-same-owner", "--file", tarball, cwd=content, timeout=None)
            with contextlib.suppress(OSError):  # another build was quicker
                content.rename(folder)
    wrappers = [path for depth in range(3) for path in sorted(folder.glob("*/" * depth + "bin/mpicc"))]
    if not wrappers:
        raise BuildError(f"mpi.tarball: {tarball} contains no bin/mpicc")
    mpi = wrappers[0].parent.parent
    # The others are plugins and benchmarks, of which some would shadow the site's libraries.
    beside = [path for name in ("ucx", "ucc", "hcoll", "sharp") if (path := mpi.parent / name).is_dir()]
    return UnpackedMpi(
        programs=[str(part / "bin") for part in (mpi, *beside) if (part / "bin").is_dir()],
        libraries=[str(part / name) for part in (mpi, *beside) for name in ("lib", "lib64") if (part / name).is_dir()],
        variables={"OPAL_PREFIX": str(mpi)},
    )
