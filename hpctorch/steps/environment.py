"""Make the conda environment to compile against: a new one, a clone of the user's, or the user's itself."""

import contextlib
import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement

from hpctorch import data
from hpctorch.envs import conda, prefixes, runtimes
from hpctorch.envs.guard import unguard
from hpctorch.envs.pip import Pip, PipFailed
from hpctorch.errors import BuildError, CommandFailed, Diagnosed, UsageError
from hpctorch.plan import pip, versions
from hpctorch.plan.facts import Environment, Official
from hpctorch.plan.identity import fingerprint
from hpctorch.plan.packages import name_of
from hpctorch.providers.official_wheels import OfficialWheels
from hpctorch.site import mpi_backend
from hpctorch.steps.base import Step
from hpctorch.system import files
from hpctorch.text import last_lines
from hpctorch.workspace import integrity
from hpctorch.workspace.state import EnvironmentResult

LINKS = ("python", "python3", "libpng-config")
MOST_BYTECODE_JOBS = 16
_DISPLACES = "which would be loaded in place of the site's MPI or the new torch"


class MakeEnvironment(Step):
    stage = "environment"
    downloads = True
    earlier_packages: Sequence[str] = ()

    @cached_property
    def original_state(self) -> object:
        """Of conda.env, as it was before this step read it."""
        return self._state_of_original()

    def _state_of_original(self) -> object:
        return None

    @property
    def _built(self) -> set[str]:
        return {"torch", "torchvision", mpi_backend.PACKAGE, *self.context.plan.packages}

    def fingerprint(self) -> str:
        site, plan = self.site, self.context.plan
        settings = {key: value for key, value in asdict(site.conda).items() if key != "pip"}  # in install.pip
        for_pip = site.conda.pip and plan.versions
        usual = plan.install.conda, plan.install.pip, settings, site.paths.cache, self.original_state, for_pip
        in_place = site.conda.in_place and not site.backend  # then the environment must not have our backend
        return fingerprint(*usual, *filter(None, [plan.install.triton, in_place]), *self._asked_of_wheels())

    def _asked_of_wheels(self) -> tuple[object, ...]:
        """Nothing, unless the official wheels are installed here."""
        site, toolchain = self.site, self.context.host.toolchain
        if not site.torch.prebuilt:
            return ()
        gpu = site.gpu and (site.gpu.kind, site.gpu.arch, site.gpu.nccl, toolchain.gpu_parts)
        vision = site.torchvision and (site.torchvision.version, site.torchvision.ref)
        # A file that was replaced may have the old size and mtime, but cannot have the old ctime.
        local = [(path.name, path.stat().st_ctime_ns) for path in sorted(Path(str(site.torch.prebuilt)).glob("*.whl"))]
        return site.torch.prebuilt, site.torch.variant, local, self.context.plan.torch_version, vision, gpu

    def is_damaged(self) -> bool:
        prefix = Path(self.context.plan.environment.prefix)
        has_links = all((self.layout.tools_bin / name).is_symlink() for name in LINKS)
        return not has_links or bool(integrity.find_damage(prefix, self.layout.environment_files))

    def is_intact(self) -> bool:
        return Path(self.context.plan.environment.prefix, "bin/python").exists() and not self.context.request.update

    def run(self) -> EnvironmentResult:
        self.original_state = self._state_of_original()
        self.earlier_packages = self._find_earlier_packages()
        if self.earlier_packages:
            self.advice = "These are the versions of an earlier build. To take today's instead, add --update."
        prefix = self._make()
        settings = self.site.conda
        program = "import sys; print(*sys.version_info[:2], sep='.', end='')"
        python = self.context.executor.output(prefix / "bin/python", "-c", program)
        if settings.python and versions.series(settings.python) != python:
            raise UsageError(f"conda.python is {settings.python}, but {settings.env} has {python}; set it to null")
        official = self._install_official(prefix, python) if self.site.torch.prebuilt else None
        if self.context.plan.install.pip:
            self._install_with_pip(prefix)
        if triton := self.context.plan.install.triton:
            self._install_triton(prefix, triton)
        for name in LINKS:
            files.replace_symlink(self.layout.tools_bin / name, prefix / "bin" / name)
        if official:
            self._compile_bytecode(prefix)
        self._seal(prefix)
        packages = prefixes.contents(prefix, without=self._built)
        of_wheels = [[wheel.sha256 for wheel in official.wheels.values()], official.nccl] if official else []
        identity = fingerprint(packages, self.original_state, *of_wheels)
        libraries = prefixes.compiled_against(prefix, self._built)
        return EnvironmentResult(Environment(str(prefix), python, identity, libraries, official), packages)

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

    def _make_pip(self, prefix: Path) -> Pip:
        """Make a pip that keeps to the earlier build's versions. Their names have one dash, and conda's have more."""
        pins = [name.replace("-", "==") for name in self.earlier_packages if name.count("-") == 1]
        return self.context.make_pip(prefix).constrain(self.context.tmp / "earlier.txt", pins)

    def _install_official(self, prefix: Path, python: str) -> Official:
        # With these as constraints, no package is installed in one version and then replaced by another.
        wanted = [Requirement(line) for line in self.context.plan.install.pip]
        limits = [f"{each.name}{each.specifier}" for each in wanted if each.specifier and not each.marker]
        source = self._make_pip(prefix).constrain(self.context.tmp / "limits.txt", limits)
        return OfficialWheels(self.context.host, source, python).install()

    def _compile_bytecode(self, prefix: Path) -> None:
        """Compile on all CPUs what pip would compile on one. The users of a published build cannot write bytecode."""
        jobs = str(min(self.context.host.allowance.cpus, MOST_BYTECODE_JOBS))
        command = [
            f"{prefix}/bin/python",
            "-m",
            "compileall",
            "-qq",
            "-j",
            jobs,
            str(prefixes.find_site_packages(prefix)),
        ]
        # Some packages have files that are not meant for this Python, so the exit code says nothing.
        self.context.executor.capture(*command, timeout=None)

    def _create(self, prefix: Path) -> None:
        specs = self.context.plan.install.conda
        pins = ["=".join(name.rsplit("-", 2)) for name in self.earlier_packages if name.count("-") > 1]
        if pins:
            try:
                self.context.conda().create(prefix, [*specs, *pins])
                return
            except CommandFailed:
                self.say("conda no longer has the packages of the earlier build, so this will be a new build")
                self.earlier_packages = ()
        self.context.conda().create(prefix, specs)

    def _make(self) -> Path:
        prefix = self.layout.environment
        self._create(prefix)
        self._use_openmp_blas(prefix)
        self._use_gnu_openmp(prefix)
        self._remove_conflicts(prefix)
        return prefix

    def _seal(self, prefix: Path) -> None:
        """Record the hashes of the new environment, once they have been compared with those of its packages."""
        sealed = integrity.hash_packages(prefix, self._built, with_bytecode=True)
        differing = integrity.find_unpublished_files(prefix, sealed).files
        for package in differing.keys() & self._built:
            raise BuildError(f"{prefix / differing[package][0]} is not the file that its wheel lists")
        # A user may have patched a package of their own environment, and a few wheels list wrong hashes.
        for package, names in differing.items():
            self.say(f"warning: {len(names)} file(s) of {package} differ from that package's own, such as {names[0]}")
        # Nobody may upgrade a package here, since every build is a copy of this environment.
        for installed in sealed.values():
            installed.mark = ""
        integrity.write_seal(self.layout.environment_files, sealed)

    def _pip(self, prefix: Path, requirements: Sequence[str]) -> None:
        stubs = self.context.tmp / "stubs"
        self._make_pip(prefix).with_stub_distributions(stubs, self.context.plan.versions).install(requirements)

    def _install_triton(self, prefix: Path, requirement: str) -> None:
        if set(map(prefixes.name_of, prefixes.distributions(prefix))) & set(data.packages().tritons) - {"triton"}:
            return  # conda.env has one under another name, whose files this one would overwrite
        try:
            self._pip(prefix, [requirement])
        except PipFailed as failure:
            if not (failure.missing or "").startswith("triton") or failure.has_lost_contact:
                raise
            self.say(
                f"warning: pip's index has no {requirement} for this system, so torch.compile will not work on a GPU"
            )

    def _install_with_pip(self, prefix: Path) -> None:
        plan = self.context.plan
        try:
            self._pip(prefix, plan.install.pip)
        except PipFailed as failure:
            refused = r"(?:No matching distribution found for|\(constraint\)) torch(?:vision)?(?![\w-])"
            if not re.search(refused, failure.output):
                raise
            made = ", ".join(f"{name} {version}".strip() for name, version in plan.versions.items())
            problem = f"conda.pip needs a torch or torchvision that this build does not make; it makes {made}."
            raise Diagnosed("\n".join([problem, last_lines(failure.output)])) from None

    def _use_openmp_blas(self, prefix: Path) -> bool:
        """Says whether that took a change."""
        known, installed = data.packages().openblas, prefixes.records(prefix)
        builds = {name: installed[name].build for name in known.packages if name in installed}
        wrong = [name for name, build in builds.items() if known.wrong_build in build]
        if wrong:
            self.say("replacing OpenBLAS's pthreads variant with the OpenMP one, which shares torch's threads")
            specs = [f"{name}={installed[name].version}={known.right_build}" for name in wrong]
            self.context.conda().swap(prefix, [*specs, known.runtime])
        return bool(wrong)

    def _use_gnu_openmp(self, prefix: Path) -> None:
        """MKL and OpenBLAS's OpenMP variant come with LLVM's runtime in libgomp's place."""
        runtime = data.packages().openblas.runtime
        runtimes.repair(self.context.executor, self.context.host.toolchain.cxx, prefix, only=runtime)

    def _remove_conflicts(self, prefix: Path) -> None:
        known = data.packages()
        if found := conflicting_packages(prefix, [*known.mpi, *known.torch]):
            found += conflicting_packages(prefix, known.mpi_companions) if set(found) & set(known.mpi) else []
            self.say(f"removing conda's {', '.join(found)}, {_DISPLACES}")
            self.context.conda().drop(prefix, found)


class CloneEnvironment(MakeEnvironment):
    @cached_property
    def original(self) -> Path:
        program = self.context.workspace.state.tools.conda
        found = conda.find_environment(self.site.conda, program, self.context.executor.env)
        if found.resolve() == self.layout.environment.resolve():
            raise UsageError(f"conda.env: {found} is the workspace's own environment; leave conda.env out")
        return found

    def _state_of_original(self) -> object:
        return prefixes.state(self.original, without=self._built)

    def _make(self) -> Path:
        prefix = self.layout.environment
        self.context.conda().clone(self.original, prefix, offline=False, without=data.packages().torch)
        unguard(prefix)
        self._complete(prefix)
        self._remove_conflicts(prefix)
        replaced = ["torch", "torchvision", mpi_backend.PACKAGE]
        self.context.executor.run(pip.command(prefix, "--isolated", "uninstall", "--yes", *replaced))
        return prefix

    def _complete(self, prefix: Path) -> None:
        headers = data.packages().libraries["torchvision"]
        present = {*prefixes.records(prefix), *(name for name in headers if (prefix / headers[name]).exists())}
        if missing := [
            spec for spec in self.context.plan.install.conda if spec != name_of(spec) or spec not in present
        ]:
            self.context.conda().install(prefix, missing)
        if not (prefix / "bin/python").exists():
            raise BuildError(f"conda.env: {self.site.conda.env} has no Python; add one to conda.packages")
        if self._use_openmp_blas(prefix) or missing:
            self._use_gnu_openmp(prefix)


class UseEnvironmentInPlace(CloneEnvironment):
    """The environment stays the user's: hpctorch removes nothing from it, and cannot repair it."""

    def _make(self) -> Path:
        self._refuse_conflicts([*data.packages().mpi, *data.packages().torch])
        self._refuse_earlier_backend()
        self._complete(self.original)
        self._refuse_conflicts(data.packages().mpi)
        return self.original

    def _seal(self, prefix: Path) -> None:
        self.original_state = self._state_of_original()  # this step has changed it
        integrity.write_seal(self.layout.environment_files, {})

    def _refuse_earlier_backend(self) -> None:
        """Stop if an earlier build's backend would take the place of the one that this build is to use."""
        installed = map(prefixes.name_of, prefixes.distributions(self.original))
        if not self.site.backend and mpi_backend.PACKAGE in installed:
            raise BuildError(
                f"{self.original} has hpctorch's MPI backend, which would be used in place of upstream's. Remove it"
                f" with: {shlex.quote(str(self.original))}/bin/python -m pip uninstall {mpi_backend.PACKAGE}"
            )

    def _refuse_conflicts(self, names: Collection[str]) -> None:
        if found := conflicting_packages(self.original, names):
            raise BuildError(
                f"{self.original} has conda's {', '.join(found)}, {_DISPLACES}."
                " Build in a clone with --set conda.in_place=false, or run:"
                f" conda remove --force --prefix {shlex.quote(str(self.original))} {' '.join(found)}"
            )


def conflicting_packages(prefix: Path, names: Collection[str]) -> list[str]:
    """conda-forge's `external` builds are empty, and stand for the site's own."""
    builds = {name: record.build for name, record in prefixes.records(prefix).items()}
    return [name for name, build in builds.items() if name in names and "external" not in build]
