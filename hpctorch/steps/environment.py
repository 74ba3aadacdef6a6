"""Make the conda environment to compile against, and the build tools beside it."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from hpctorch import data
from hpctorch.errors import BuildError, CommandFailed, Diagnosed, UsageError
from hpctorch.host import conda, files, pip, prefixes, runtimes
from hpctorch.plan import versions
from hpctorch.plan.facts import Environment
from hpctorch.plan.identity import fingerprint
from hpctorch.plan.packages import name_of
from hpctorch.steps.context import Build, Step
from hpctorch.text import last_lines
from hpctorch.workspace import integrity

# PyTorch prefers a newer cmake3 on PATH to the cmake that it is given.
TOOL_LINKS = {"cmake": "cmake", "cmake3": "cmake", "ninja": "ninja", "ccache": "ccache", "patchelf": "patchelf"}
ENVIRONMENT_LINKS = ("python", "python3", "libpng-config")


def conda_for(build: Build, program: str) -> conda.Conda:
    return conda.Conda(program, build.executor, build.site.conda.channels, build.site.paths.cache / "conda")


class Tools(Step):
    stage = "environment"
    downloads = True

    def fingerprint(self) -> str:
        return fingerprint(self.build.plan.install.tools, self.build.site.conda.channels, self.build.site.conda.root)

    def is_intact(self) -> bool:
        program = self.build.workspace.result(self.name)["conda"]
        return (
            os.path.exists(program) and self.build.layout.tools_environment.is_dir() and not self.build.request.update
        )

    def is_damaged(self) -> bool:
        layout = self.build.layout
        return bool(integrity.damage(layout.tools_environment, layout.tools / integrity.SEAL))

    def run(self) -> Mapping[str, Any]:
        build, layout = self.build, self.build.layout
        own = layout.tools / "micromamba"
        program = conda.find_program(build.site.conda, build.executor, own)
        if not program:
            build.run.say("no conda here: installing micromamba into the workspace")
            program = conda.install_micromamba(own, build.site.conda.channels, build.site.paths.cache / "rattler")
        if build.site.conda.env:
            conda.find_environment(build.site.conda, program, build.executor.env)  # refuse a wrong one at once
        conda_for(build, program).create(layout.tools_environment, build.plan.install.tools)
        for link, name in TOOL_LINKS.items():
            files.point(layout.tools_bin / link, layout.tools_environment / "bin" / name)
        integrity.seal(
            layout.tools_environment, layout.tools / integrity.SEAL, integrity.packages_in(layout.tools_environment)
        )
        return {"conda": program, "packages": prefixes.contents(layout.tools_environment, ())}


class MakeEnvironment(Step):
    stage = "environment"
    downloads = True

    @cached_property
    def program(self) -> str:
        return str(self.build.workspace.result("environment tools")["conda"])

    @cached_property
    def original_state(self) -> object:
        """Of conda.env, as it was before this step read it."""
        build = self.build
        if not build.site.conda.env:
            return None
        existing = conda.find_environment(build.site.conda, self.program, build.executor.env)
        return prefixes.state(existing, without={"torchvision", *build.plan.packages})

    def fingerprint(self) -> str:
        site, plan = self.build.site, self.build.plan
        settings = {key: value for key, value in asdict(site.conda).items() if key != "pip"}  # in install.pip
        needed_by_pip = site.conda.pip and self._built_versions
        return fingerprint(
            plan.install.conda, plan.install.pip, settings, site.paths.cache, self.original_state, needed_by_pip
        )

    @property
    def _built_versions(self) -> dict[str, str]:
        return {name: package.version for name, package in self.build.plan.packages.items()}

    def is_damaged(self) -> bool:
        build = self.build
        return bool(integrity.damage(Path(build.plan.environment.prefix), build.layout.environment_files))

    def is_intact(self) -> bool:
        return Path(self.build.plan.environment.prefix, "bin/python").exists() and not self.build.request.update

    def run(self) -> Mapping[str, Any]:
        build = self.build
        prefix = self._prefix()
        python = build.executor.output(prefix / "bin/python", "-c", "import sys; print(*sys.version_info[:2], sep='.')")
        wanted = build.site.conda.python
        if wanted and versions.series(wanted) != python.strip():
            raise UsageError(
                f"conda.python is {wanted}, but {build.site.conda.env} has {python.strip()}; set it to null"
            )
        self._install_with_pip(prefix)
        for name in ENVIRONMENT_LINKS:
            files.point(build.layout.tools_bin / name, prefix / "bin" / name)
        if build.site.conda.in_place:
            vars(self).pop("original_state", None)  # this step has changed it
        needed = () if build.site.conda.in_place else integrity.packages_in(prefix)
        integrity.seal(prefix, build.layout.environment_files, needed)
        built = {"torchvision", *build.plan.packages}
        packages = prefixes.contents(prefix, without=built)
        identity = fingerprint(packages, self.original_state)
        facts = Environment(str(prefix), python.strip(), identity, prefixes.compiled_against(prefix, without=built))
        return {"facts": asdict(facts), "packages": packages}

    def _install_with_pip(self, prefix: Path) -> None:
        build, said = self.build, list[str]()
        cache = f"--cache-dir={build.site.paths.cache / 'pip'}"
        options = ["--no-user", "--disable-pip-version-check", cache, "--retries=1", "--timeout=20"]
        executor = pip.as_if_built(build.executor, build.tmp / "as-if-built", self._built_versions)
        try:
            executor.run(
                [prefix / "bin/python", "-m", "pip", "install", *options, *build.plan.install.pip], "/", said.append
            )
        except CommandFailed:
            refused = r"(?:No matching distribution found for|\(constraint\)) torch(?:vision)?(?![\w-])"
            if not any(re.search(refused, line) for line in said):
                raise
            made = ", ".join(f"{name} {version}".strip() for name, version in self._built_versions.items())
            raise Diagnosed(
                f"conda.pip needs a torch or torchvision that this build does not make; it makes {made}.\n"
                + last_lines("\n".join(said), 10)
            ) from None

    def _prefix(self) -> Path:
        build, settings = self.build, self.build.site.conda
        manager, prefix, known = conda_for(build, self.program), build.layout.environment, data.table("packages")
        if not settings.env:
            manager.create(prefix, build.plan.install.conda)
        else:
            existing = conda.find_environment(settings, self.program, build.executor.env)
            if existing.resolve() == prefix.resolve():
                raise UsageError(f"conda.env: {prefix} is the workspace's own environment; leave conda.env out")
            if settings.in_place:
                prefix = existing
                self._refuse_rivals(prefix, [*known["mpi"], *known["torch"]])
            else:
                manager.clone(existing, prefix, offline=False, without=known["torch"])
                pip.unguard(prefix)
            if missing := self._missing(prefix):
                manager.install(prefix, missing)
        if not (prefix / "bin/python").exists():
            raise BuildError(f"conda.env: {settings.env} has no Python; add one to conda.packages")
        self._use_openmp_blas(manager, prefix)
        if settings.in_place:
            self._refuse_rivals(prefix, known["mpi"])
            return prefix
        if rivals := _installed(prefix, [*known["mpi"], *known["torch"]]):
            if set(rivals) & set(known["mpi"]):
                rivals += _installed(prefix, known["mpi_companions"])
            build.run.say(f"removing conda's {', '.join(rivals)}, which would displace the site's MPI or the new torch")
            manager.drop(prefix, rivals)
        if settings.env:
            build.executor.run(
                [prefix / "bin/python", "-m", "pip", "--isolated", "uninstall", "--yes", "torch", "torchvision"]
            )
        return prefix

    def _use_openmp_blas(self, manager: conda.Conda, prefix: Path) -> None:
        build, known = self.build, data.table("packages")["openblas"]
        wrong = [
            record
            for record in prefixes.records(prefix)
            if record.name in known["packages"] and known["wrong_build"] in record.build
        ]
        if wrong:
            build.run.say("replacing OpenBLAS's pthreads variant with the OpenMP one, which shares torch's threads")
            specs = [f"{record.name}={record.version}={known['right_build']}" for record in wrong]
            manager.swap(prefix, [*specs, known["runtime"]])
        if wrong or not build.site.conda.env:  # an LLVM runtime here is this step's own doing
            runtimes.repair(build.executor, build.toolchain.cxx, prefix, only=known["runtime"])

    def _missing(self, prefix: Path) -> list[str]:
        headers = data.table("packages")["libraries"]["torchvision"]
        present = {record.name for record in prefixes.records(prefix)}
        present |= {name for name, header in headers.items() if (prefix / header).exists()}
        return [spec for spec in self.build.plan.install.conda if spec != name_of(spec) or spec not in present]

    @staticmethod
    def _refuse_rivals(prefix: Path, names: list[str]) -> None:
        if rivals := _installed(prefix, names):
            raise BuildError(
                f"{prefix} has conda's {', '.join(rivals)}, which would displace the site's MPI or the new torch."
                f" Build in a clone with --set conda.in_place=false, or run:"
                f" conda remove --force --prefix {shlex.quote(str(prefix))} {' '.join(rivals)}"
            )


def _installed(prefix: Path, names: list[str]) -> list[str]:
    """conda-forge's `external` builds are empty, and stand for the site's own."""
    return [
        record.name for record in prefixes.records(prefix) if record.name in names and "external" not in record.build
    ]
