"""Makes the environment to compile against from the user's own, which conda.env names."""

import shlex
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from hpctorch import data
from hpctorch.envs import conda, prefixes
from hpctorch.envs.guard import unguard
from hpctorch.errors import BuildError, UsageError
from hpctorch.plan import pip
from hpctorch.plan.packages import parse_conda_name
from hpctorch.site import mpi_backend
from hpctorch.steps.environment import DISPLACES, MakeEnvironment, list_conflicting_packages
from hpctorch.workspace import integrity


class CloneEnvironment(MakeEnvironment):
    """Clones the user's environment into the workspace."""

    @cached_property
    def original(self) -> Path:
        """Find the user's environment."""
        program = self.context.workspace.state.tools.conda
        found = conda.find_environment(self.site.conda, program, self.context.executor.env)
        if found.resolve() == self.layout.environment.resolve():
            raise UsageError(f"conda.env: {found} is the workspace's own environment; leave conda.env out")
        return found

    def _read_original_state(self) -> object:
        return prefixes.read_state(self.original, without=self._list_built_packages())

    def _make(self) -> Path:
        """Clone the environment without its torch, MPI and guard, add what the build needs, and return the prefix."""
        prefix = self.layout.environment
        self.context.make_conda().clone(self.original, prefix, offline=False, without=data.packages().torch)
        unguard(prefix)
        self._prepare_conda_packages(prefix)
        self._remove_conflicts(prefix)
        replaced = ["torch", "torchvision", mpi_backend.PACKAGE]
        self.context.executor.run(pip.make_command(prefix, "--isolated", "uninstall", "--yes", *replaced))
        return prefix

    def _prepare_conda_packages(self, prefix: Path) -> None:
        """Install what the build needs, and switch to OpenBLAS's OpenMP variant and to GNU's OpenMP runtime.

        Raise BuildError if the environment has no Python.
        """
        present = set(prefixes.read_conda_records(prefix))
        for name, header in data.packages().libraries["torchvision"].items():
            if (prefix / header).exists():
                present.add(name)
        missing = [spec for spec in self.draft.install.conda if spec != parse_conda_name(spec) or spec not in present]
        if missing:
            self.context.make_conda().install(prefix, missing)
        if not (prefix / "bin/python").exists():
            raise BuildError(f"conda.env: {self.site.conda.env} has no Python; add one to conda.packages")
        has_new_blas = self._use_openmp_blas(prefix)
        if has_new_blas or missing:
            self._use_gnu_openmp(prefix)


class UseEnvironmentInPlace(CloneEnvironment):
    """Uses the user's environment itself. hpctorch replaces only OpenBLAS and OpenMP in it, and cannot repair it."""

    def is_unchanged(self) -> bool:
        """Read the environment's state again for later fingerprints, and tell whether it is as this step left it."""
        self.original_state = self._read_original_state()
        return not self.is_needed()

    def accept_changes(self) -> None:
        """Record the environment as it is now, after hpctorch itself has installed packages into it."""
        self.original_state = self._read_original_state()
        self.context.workspace.state.steps[self.name].fingerprint = self.fingerprint()

    def _make(self) -> Path:
        """Prepare the user's environment and return its prefix. Refuse one that has conda's MPI or torch."""
        known = data.packages()
        self._refuse_conflicts([*known.mpi, *known.torch])
        self._refuse_earlier_backend()
        self._prepare_conda_packages(self.original)
        self._refuse_conflicts(known.mpi)
        return self.original

    def _seal(self, prefix: Path) -> None:
        """Note the environment's new state, and write an empty seal, because the user's files are not checked."""
        self.original_state = self._read_original_state()
        integrity.write_seal(self.layout.environment_files, {})

    def _refuse_earlier_backend(self) -> None:
        """Stop if an earlier build's backend would take the place of the one that this build is to use."""
        installed = map(prefixes.parse_name, prefixes.list_distributions(self.original))
        if not self.site.backend and mpi_backend.PACKAGE in installed:
            raise BuildError(
                f"{self.original} has hpctorch's MPI backend, which would be used in place of upstream's. Remove it"
                f" with: {shlex.quote(str(self.original))}/bin/python -m pip uninstall {mpi_backend.PACKAGE}"
            )

    def _refuse_conflicts(self, names: Collection[str]) -> None:
        conflicts = list_conflicting_packages(self.original, names)
        if conflicts:
            raise BuildError(
                f"{self.original} has conda's {', '.join(conflicts)}, {DISPLACES}."
                " Build in a clone with --set conda.in_place=false, or run:"
                f" conda remove --force --prefix {shlex.quote(str(self.original))} {' '.join(conflicts)}"
            )
