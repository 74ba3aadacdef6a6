"""A package that is compiled against torch: torchvision, or one of the profile's extras."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from hpctorch import data
from hpctorch.envs import prefixes
from hpctorch.envs.guard import UNGUARDED
from hpctorch.errors import BuildError
from hpctorch.plan import pip, versions
from hpctorch.plan.facts import SETUPTOOLS, Checkout
from hpctorch.plan.identity import fingerprint
from hpctorch.plan.packages import list_limits, parse_conda_name, parse_pip_name
from hpctorch.plan.planner import Plan
from hpctorch.providers.base import Provider
from hpctorch.secrets import redact
from hpctorch.sources import checkout
from hpctorch.steps.base import BuildStep, DownloadStep
from hpctorch.steps.compile import Compile
from hpctorch.steps.configure import Configure
from hpctorch.steps.fetch import Fetch
from hpctorch.steps.reuse import Reuse
from hpctorch.system import checksums, files
from hpctorch.workspace.wheel_folder import find_wheel, has_wheel, read_wheel_versions

# This file identifies the wheels that were unpacked into its folder.
STAGED_WHEELS = "hpctorch-wheels"


class ExtensionProvider(Provider):
    compile_type = Compile

    def list_build_steps(self, plan: Plan) -> list[BuildStep]:
        return [
            Reuse(self.context, plan, self.package),
            ConfigureExtension(self.context, plan, self.package),
            self.compile_type(self.context, plan, self.package),
            self._make_install(plan),
        ]


class TorchvisionProvider(ExtensionProvider):
    def list_first_downloads(self) -> list[DownloadStep]:
        return [Fetch(self.context, self.package)]


class ExtraProvider(ExtensionProvider):
    def list_later_downloads(self) -> list[DownloadStep]:
        return [FetchExtra(self.context, self.package)]


class FetchExtra(Fetch):
    """Fetches the sources and, as wheels, whatever the package needs that the environment lacks."""

    # It needs the environment's pip.
    stage = "environment"

    def fingerprint(self) -> str:
        draft = self.draft
        return fingerprint(
            super().fingerprint(), self.settings.requires, draft.environment.identity, draft.torch_version
        )

    def is_intact(self) -> bool:
        for kind in ("build", "run"):
            recorded = self._get_recorded_versions(kind)
            if recorded and recorded != read_wheel_versions(self.layout.extra(self.package) / kind):
                return False
        return super().is_intact() and self._suits_the_other_extras()

    def _get_recorded_versions(self, kind: str) -> Mapping[str, str]:
        """Return the `build` or `run` requirements that the extra had in the build which is being repeated."""
        recorded = self.context.request.same_as.packages.get(self.package)
        if recorded is None:
            return {}
        return {"build": recorded.to_build, "run": recorded.to_run}[kind]

    def _suits_the_other_extras(self) -> bool:
        """Tell whether each requirement still comes from the right side, which is either the build or the index."""
        fetched = self.context.workspace.state.checkout(self.package)
        built = set(self._list_other_packages())
        downloaded = {prefixes.parse_name(wheel) for wheel in self.layout.extra(self.package).glob("*/*.whl")}
        return fetched is not None and built.issuperset(fetched.from_the_build) and built.isdisjoint(downloaded)

    def _list_other_packages(self) -> dict[str, str]:
        """Return the version of each other package that the build brings."""
        return {name: version for name, version in self.draft.versions.items() if name != self.package}

    def is_damaged(self) -> bool:
        fetched = self.context.workspace.state.checkout(self.package)
        return super().is_damaged() or not fetched or fetched.downloads != self._hash_downloads()

    def run(self) -> Checkout:
        fetched = super().run()
        return replace(fetched, downloads=self._hash_downloads())

    def _hash_downloads(self) -> str:
        """Hash what was downloaded beside the sources. `configure` unpacks some of it there too."""
        folder = self.layout.extra(self.package)
        if not folder.is_dir():
            return ""
        found = checksums.hash_files(folder, files.walk(folder, skip={"installed"}))
        return fingerprint({name: sha256 for name, (_, sha256) in found.items()})

    def _describe(self, identity: str, commit: str) -> Checkout:
        if not any((self.tree.folder / name).exists() for name in ("setup.py", "pyproject.toml")):
            raise BuildError(redact(f"{self.origin.source.location} has no setup.py or pyproject.toml"))
        to_build, to_run = checkout.read_source_requirements(self.package, self.tree.folder)
        to_build += versions.get_extra_recipe(self.package).requires
        named = {parse_pip_name(line) for line in [*to_build, *self.settings.requires]}
        # The package is compiled against the environment's own copies of these, whatever it asks for.
        ours = {"numpy", *data.packages().not_from_pip, *map(parse_conda_name, data.packages().tools)}
        to_build = [line for line in to_build if parse_pip_name(line) not in ours]
        folder = self.layout.extra(self.package)
        files.remove(folder)
        build_wheels = self._download_wheels(to_build, folder / "build")
        run_wheels = self._download_wheels([*to_run, *self.settings.requires], folder / "run")
        others = self._list_other_packages().keys()
        for_compile = others & named
        for_use = others & set(map(parse_pip_name, to_run))
        self._warn_of_later_extras(to_build)
        found = Checkout(fingerprint(identity, [build_wheels, run_wheels]), commit, "0", SETUPTOOLS, False, ())
        return replace(found, builds_on=sorted(for_compile), from_the_build=sorted(for_compile | for_use))

    def _warn_of_later_extras(self, to_build: Sequence[str]) -> None:
        names = [extra.name for extra in self.site.extras]
        later = names[names.index(self.package) + 1 :]
        for name in map(parse_pip_name, to_build):
            if name in later:
                self.say(f"warning: {self.package} needs {name} to compile, so put {name} before it in `extras`")

    def _download_wheels(self, requirements: Sequence[str], folder: Path) -> list[str]:
        """Download or build the wheels that the environment lacks for these requirements, and list their names."""
        folder.mkdir(parents=True)
        if not requirements:
            return []
        context = self.context
        environment = context.workspace.state.environment
        built = self._list_other_packages()
        numpy = next(name.split("-")[1] for name in environment.packages if name.startswith("numpy-"))
        source = context.make_pip(environment.facts.prefix).with_stub_distributions(context.tmp / "stubs", built)
        limits = [f"numpy=={numpy}", *list_limits(self.settings.requires)]
        limits += [f"{name}=={version}" for name, version in self._get_recorded_versions(folder.name).items()]
        source = source.constrain(context.tmp / "limits.txt", limits)
        missing = [prefixes.make_requirement(item) for item in source.install(requirements, "--dry-run")]
        if missing:
            source.run("wheel", missing, "--no-deps", f"--wheel-dir={folder}")
        return sorted(path.name for path in folder.iterdir())


class ConfigureExtension(Configure):
    """Unpacks the packages that the compile needs, and writes compilers that go through ccache."""

    def is_damaged(self) -> bool:
        """Look at what lies outside the tree, where a purge, a new fetch or another build may have changed it."""
        if has_wheel(self.planned):
            return False
        toolchain = self.context.host.toolchain
        for compiler in (toolchain.cc, toolchain.cxx):
            if not (self.layout.cached_compilers / Path(compiler).name).exists():
                return True
        if self._needs_local_version() and not self.layout.setuptools_settings.exists():
            return True
        return not all(_is_staged(wheels, target) for target, wheels in self._list_stagings().items())

    def _configure(self) -> None:
        for target, wheels in self._list_stagings().items():
            if not _is_staged(wheels, target):
                self._stage(wheels, target)
        self._write_cached_compilers()
        if self._needs_local_version():
            files.write_text(self.layout.setuptools_settings, f"[egg_info]\ntag_build = {versions.LOCAL_VERSION}\n")

    def _needs_local_version(self) -> bool:
        return versions.get_extra_recipe(self.package).local_version

    def _list_stagings(self) -> dict[Path, list[Path]]:
        """Map each folder on the compile's PYTHONPATH to the wheels that belong in it."""
        # torch lies at a fixed path, for ccache's sake, and outside the environment, which may be the user's.
        torch = []
        if "torch" in self.plan.packages:
            torch.append(find_wheel(self.plan.packages["torch"]))
        return {self.layout.staged: torch, self.layout.extra(self.package) / "installed": self._list_needed_wheels()}

    def _list_needed_wheels(self) -> list[Path]:
        """List the wheels that the compile sees beside torch: the earlier packages, and what all of them require."""
        wheels: list[Path] = []
        for name in self.planned.earlier:
            wheels += sorted(self.layout.extra(name).glob("run/*.whl"))
        downloads = self.layout.extra(self.package)
        wheels += sorted(downloads.glob("run/*.whl"))
        wheels += sorted(downloads.glob("build/*.whl"))
        wheels += [find_wheel(self.plan.packages[name]) for name in self.planned.earlier]
        # Of two versions of one package, the later in this list counts.
        by_name = {prefixes.parse_name(wheel): wheel for wheel in wheels}
        return list(by_name.values())

    def _stage(self, wheels: list[Path], target: Path) -> None:
        """Replace a folder with the content of these wheels."""
        files.remove(target)
        if not wheels:
            return
        arguments = ["install", "--no-compile", f"--target={target}", *map(str, wheels)]
        self.context.executor.with_env(UNGUARDED).run(
            pip.make_offline_command(self.plan.environment.prefix, *arguments)
        )
        files.write_text(target / STAGED_WHEELS, _identify_wheels(wheels))

    def _write_cached_compilers(self) -> None:
        toolchain = self.context.host.toolchain
        # torch's extension builder gives nvcc `-ccbin $CC`, which beats CUDAHOSTCXX. The last such option counts.
        host_compiler = self.planned.variables.get("CUDAHOSTCXX", toolchain.real_cxx)
        for_nvcc = []
        if host_compiler != toolchain.real_cxx:
            for_nvcc = ["-ccbin", host_compiler]
        self._write_cached_compiler(toolchain.cc, [])
        self._write_cached_compiler(toolchain.cxx, [])
        self._write_cached_compiler(f"{toolchain.gpu_home}/bin/nvcc", for_nvcc)

    def _write_cached_compiler(self, compiler: str, last_options: Sequence[str]) -> None:
        start = shlex.join([str(self.layout.tools_bin / "ccache"), compiler])
        script = f'#!/bin/sh\nexec {start} "$@" {shlex.join(last_options)}\n'
        files.write_text(self.layout.cached_compilers / Path(compiler).name, script, 0o777)


def _identify_wheels(wheels: Sequence[Path]) -> str:
    return fingerprint([(wheel, wheel.stat().st_mtime_ns) for wheel in wheels])


def _is_staged(wheels: Sequence[Path], folder: Path) -> bool:
    """Tell whether a folder has the content of exactly these wheels."""
    if not wheels:
        return not folder.exists()
    if files.read_text_or_empty(folder / STAGED_WHEELS) != _identify_wheels(wheels):
        return False
    installed = {prefixes.parse_name(info) for info in folder.glob("*.dist-info")}
    return installed == set(map(prefixes.parse_name, wheels)) and not _is_staging_damaged(folder)


def _is_staging_damaged(folder: Path) -> bool:
    """Tell whether the wheels that were unpacked into a folder have lost a file, or have a changed one."""
    for info in folder.glob("*.dist-info"):
        hashes = checksums.parse_record(files.read_text_or_empty(info / "RECORD"))
        inside = {name: sha256 for name, sha256 in hashes.items() if not name.startswith("..")}
        if not inside or checksums.list_mismatches(folder, inside):
            return True
    return False
