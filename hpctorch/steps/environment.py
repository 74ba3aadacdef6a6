"""Makes the conda environment that the packages are compiled against."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

from hpctorch import data
from hpctorch.envs import prefixes, runtimes
from hpctorch.envs.pip import Pip, PipFailed
from hpctorch.errors import BuildError, CommandFailed, Diagnosed, UsageError
from hpctorch.plan import versions
from hpctorch.plan.facts import Environment, Official
from hpctorch.plan.identity import fingerprint
from hpctorch.plan.packages import list_limits
from hpctorch.plan.planner import Plan
from hpctorch.site import mpi_backend
from hpctorch.steps.base import Context, DownloadStep
from hpctorch.system import files
from hpctorch.text import indent_last_lines
from hpctorch.workspace import integrity
from hpctorch.workspace.state import EnvironmentResult

LINKS = ("python", "python3", "libpng-config")
MOST_BYTECODE_JOBS = 16
DISPLACES = "which would be loaded in place of the site's MPI or the new torch"


class FinishedWheels:
    """The wheels that torch's provider puts into the environment. By default there are none."""

    def describe(self, draft: Plan) -> tuple[object, ...]:
        """Describe what decides which wheels they are."""
        return ()

    def install(self, pip: Pip, python: str) -> Official | None:
        """Install the wheels, and say which they were."""
        return None


class MakeEnvironment(DownloadStep):
    """Makes a new environment in the workspace."""

    stage = "environment"

    def __init__(self, context: Context, wheels: FinishedWheels) -> None:
        super().__init__(context)
        self._wheels = wheels
        self._earlier_packages: Sequence[str] = ()

    @cached_property
    def original_state(self) -> object:
        """Read the state of conda.env, once, before this step copies it."""
        return self._read_original_state()

    def fingerprint(self) -> str:
        site = self.site
        draft = self.draft
        # conda.pip is among the plan's packages already.
        settings = {key: value for key, value in asdict(site.conda).items() if key != "pip"}
        versions_for_pip = site.conda.pip and draft.versions
        parts: list[object] = [draft.install.conda, draft.install.pip, settings, site.paths.cache]
        parts += [self.original_state, versions_for_pip]
        if draft.install.triton:
            parts.append(draft.install.triton)
        if site.conda.in_place and not site.backend:
            # The user's environment must then not have our backend.
            parts.append(True)
        return fingerprint(*parts, *self._wheels.describe(draft))

    def is_intact(self) -> bool:
        return Path(self.draft.environment.prefix, "bin/python").exists() and not self.context.request.update

    def is_damaged(self) -> bool:
        if not all((self.layout.tools_bin / name).is_symlink() for name in LINKS):
            return True
        return bool(integrity.find_damage(Path(self.draft.environment.prefix), self.layout.environment_files))

    def run(self) -> EnvironmentResult:
        self.original_state = self._read_original_state()
        self._earlier_packages = self._find_earlier_packages()
        if self._earlier_packages:
            self.advice = "These are the versions of an earlier build. To take today's instead, add --update."
        prefix = self._make()
        python = self._read_python_version(prefix)
        official = self._install_finished_wheels(prefix, python)
        if self.draft.install.pip:
            self._install_pip_packages(prefix)
        if self.draft.install.triton:
            self._install_triton(prefix, self.draft.install.triton)
        for name in LINKS:
            files.replace_symlink(self.layout.tools_bin / name, prefix / "bin" / name)
        if official:
            self._compile_bytecode(prefix)
        self._seal(prefix)
        return self._describe(prefix, python, official)

    def _read_original_state(self) -> object:
        return None

    def _list_built_packages(self) -> set[str]:
        return {"torch", "torchvision", mpi_backend.PACKAGE, *self.draft.packages}

    def _find_earlier_packages(self) -> Sequence[str]:
        """List the packages of the newest build that asked for this environment.

        After a purge, the same packages give the same build, so that `build` repairs it instead of making another.
        """
        workspace = self.context.workspace
        if self.context.request.update:
            return ()
        for build_id in reversed(workspace.verified()):
            with contextlib.suppress(BuildError):
                manifest = workspace.manifest(build_id)
                if manifest.environment_request == self.fingerprint():
                    return manifest.environment
        return ()

    def _make(self) -> Path:
        """Install conda's packages, and return the environment's prefix."""
        prefix = self.layout.environment
        self._create(prefix)
        self._use_openmp_blas(prefix)
        self._use_gnu_openmp(prefix)
        self._remove_conflicts(prefix)
        return prefix

    def _create(self, prefix: Path) -> None:
        conda = self.context.make_conda()
        specs = self.draft.install.conda
        # The names of conda's packages have two dashes or more, and those of pip's have one.
        pins = ["=".join(name.rsplit("-", 2)) for name in self._earlier_packages if name.count("-") > 1]
        if pins:
            try:
                conda.create(prefix, [*specs, *pins])
                return
            except CommandFailed:
                self.say("conda no longer has the packages of the earlier build, so this will be a new build")
                self._earlier_packages = ()
        conda.create(prefix, specs)

    def _use_openmp_blas(self, prefix: Path) -> bool:
        """Replace OpenBLAS's pthreads variant, and tell whether it was there."""
        known = data.packages().openblas
        installed = prefixes.read_conda_records(prefix)
        wrong = [name for name in known.packages if name in installed and known.wrong_build in installed[name].build]
        if not wrong:
            return False
        self.say("replacing OpenBLAS's pthreads variant with the OpenMP one, which shares torch's threads")
        specs = [f"{name}={installed[name].version}={known.right_build}" for name in wrong]
        self.context.make_conda().install_replacing(prefix, [*specs, known.runtime])
        return True

    def _use_gnu_openmp(self, prefix: Path) -> None:
        """Put libgomp back, since MKL and OpenBLAS's OpenMP variant come with LLVM's runtime in its place."""
        runtime = data.packages().openblas.runtime
        runtimes.repair(self.context.executor, self.context.host.toolchain.cxx, prefix, only=runtime)

    def _remove_conflicts(self, prefix: Path) -> None:
        known = data.packages()
        conflicts = list_conflicting_packages(prefix, [*known.mpi, *known.torch])
        if not conflicts:
            return
        if set(conflicts) & set(known.mpi):
            conflicts += list_conflicting_packages(prefix, known.mpi_companions)
        self.say(f"removing conda's {', '.join(conflicts)}, {DISPLACES}")
        self.context.make_conda().drop(prefix, conflicts)

    def _read_python_version(self, prefix: Path) -> str:
        """Read the environment's Python version, and refuse one that contradicts the profile."""
        settings = self.site.conda
        program = "import sys; print(*sys.version_info[:2], sep='.', end='')"
        python = self.context.executor.output(prefix / "bin/python", "-c", program)
        if settings.python and versions.get_series(settings.python) != python:
            raise UsageError(f"conda.python is {settings.python}, but {settings.env} has {python}; set it to null")
        return python

    def _make_pip(self, prefix: Path) -> Pip:
        """Make a pip that keeps to the earlier build's versions."""
        pins = [name.replace("-", "==") for name in self._earlier_packages if name.count("-") == 1]
        return self.context.make_pip(prefix).constrain(self.context.tmp / "earlier.txt", pins)

    def _install_finished_wheels(self, prefix: Path, python: str) -> Official | None:
        if not self._wheels.describe(self.draft):
            return None
        # With these as constraints, no package is installed in one version and then replaced by another.
        limits = list_limits(self.draft.install.pip)
        return self._wheels.install(self._make_pip(prefix).constrain(self.context.tmp / "limits.txt", limits), python)

    def _install_with_pip(self, prefix: Path, requirements: Sequence[str]) -> None:
        """Install packages as if the packages that will be compiled were there already."""
        pip = self._make_pip(prefix).with_stub_distributions(self.context.tmp / "stubs", self.draft.versions)
        pip.install(requirements)

    def _install_pip_packages(self, prefix: Path) -> None:
        try:
            self._install_with_pip(prefix, self.draft.install.pip)
        except PipFailed as failure:
            extra = re.search(r"Cannot uninstall (\S+) 999", failure.output)
            if extra:
                raise Diagnosed(
                    f"conda.pip, or a package in it, limits the version of {extra[1]}, which is among the extras.\n"
                    f"Give the extra a version that fits, as in `extras: [{extra[1]}==VERSION]`."
                ) from None
            refused = r"(?:No matching distribution found for|\(constraint\)) torch(?:vision)?(?![\w-])"
            if not re.search(refused, failure.output):
                raise
            made = ", ".join(f"{name} {version}".strip() for name, version in self.draft.versions.items())
            problem = f"conda.pip needs a torch or torchvision that this build does not make; it makes {made}."
            raise Diagnosed(f"{problem}\n{indent_last_lines(failure.output)}") from None

    def _install_triton(self, prefix: Path, requirement: str) -> None:
        installed = {prefixes.parse_name(info) for info in prefixes.list_distributions(prefix)}
        other_tritons = set(data.packages().tritons) - {"triton"}
        if installed & other_tritons:
            # This one would overwrite the files of the one in conda.env.
            return
        try:
            self._install_with_pip(prefix, [requirement])
        except PipFailed as failure:
            is_missing = (failure.missing or "").startswith("triton")
            if not is_missing or failure.has_lost_contact:
                raise
            problem = f"pip's index has no {requirement} for this system"
            self.say(f"warning: {problem}, so torch.compile will not work on a GPU")

    def _compile_bytecode(self, prefix: Path) -> None:
        """Compile on all CPUs what pip would compile on one. The users of a published build cannot write bytecode."""
        jobs = str(min(self.context.host.allowance.cpus, MOST_BYTECODE_JOBS))
        site_packages = str(prefixes.find_site_packages(prefix))
        command = [f"{prefix}/bin/python", "-m", "compileall", "-qq", "-j", jobs, site_packages]
        # Some packages have files that are not meant for this Python, so the exit code says nothing.
        self.context.executor.capture(*command, timeout=None)

    def _seal(self, prefix: Path) -> None:
        """Record the hashes of the new environment, once they have been compared with those of its packages."""
        built = self._list_built_packages()
        sealed = integrity.hash_packages(prefix, built, with_bytecode=True)
        differing = integrity.find_unpublished_files(prefix, sealed).files
        for package, names in differing.items():
            if package in built:
                raise BuildError(f"{prefix / names[0]} is not the file that its wheel lists")
            # A user may have patched a package of their own environment, and a few wheels list wrong hashes.
            self.say(f"warning: {len(names)} file(s) of {package} differ from that package's own, such as {names[0]}")
        # Nobody may upgrade a package here, since every build is a copy of this environment.
        for installed in sealed.values():
            installed.mark = ""
        integrity.write_seal(self.layout.environment_files, sealed)

    def _describe(self, prefix: Path, python: str, official: Official | None) -> EnvironmentResult:
        built = self._list_built_packages()
        packages = prefixes.list_versions(prefix, without=built)
        parts: list[object] = [packages, self.original_state]
        if official:
            parts += [[wheel.sha256 for wheel in official.wheels.values()], official.nccl]
        libraries = prefixes.list_library_versions(prefix, built)
        return EnvironmentResult(Environment(str(prefix), python, fingerprint(*parts), libraries, official), packages)


def list_conflicting_packages(prefix: Path, names: Collection[str]) -> list[str]:
    """List those of these conda packages that are installed. An `external` build is empty, and does not count."""
    installed = prefixes.read_conda_records(prefix)
    return [name for name, record in installed.items() if name in names and "external" not in record.build]
