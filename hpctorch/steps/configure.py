"""Configure a package, and stop if a feature that was asked for has been dropped."""

import shlex
import shutil
from functools import partial
from pathlib import Path

from hpctorch import data
from hpctorch.diagnose import configured
from hpctorch.envs.guard import UNGUARDED
from hpctorch.errors import CommandFailed, Diagnosed
from hpctorch.finding import faults
from hpctorch.plan import pip
from hpctorch.plan.identity import fingerprint
from hpctorch.plan.planner import Command
from hpctorch.sources import cures
from hpctorch.steps.base import Step
from hpctorch.system import checksums, files
from hpctorch.workspace.wheel_folder import has_wheel, wheel_of


class Configure(Step):
    """For a package that is compiled against torch: it gets a staged torch, and compilers that go through ccache."""

    stage = "configure"

    def fingerprint(self) -> str:
        return fingerprint(self.planned.configuration, self.site.paths.cache)

    def is_intact(self) -> bool:
        return self.tree.configured.exists()

    def is_damaged(self) -> bool:
        """Look for what a purge may have taken from outside the tree."""
        if has_wheel(self.planned):
            return False
        staged = (self.layout.staged, self.layout.extra(self.package) / "installed")
        toolchain = self.context.host.toolchain
        compilers = [self.layout.cached_compilers / Path(each).name for each in (toolchain.cc, toolchain.cxx)]
        return not all(map(Path.exists, compilers)) or any(map(_is_staging_damaged, staged))

    def is_needed(self) -> bool:
        return not has_wheel(self.planned) and super().is_needed()

    def run(self) -> None:
        self.tree.reset()
        if names := self.context.plan.facts.checkouts[self.package].cures:
            self.tree.watch(partial(cures.apply, self.tree.folder, names), rewrites_sources=True)
        self._configure()
        files.write_text(self.tree.configured, "")

    def _configure(self) -> None:
        layout, toolchain, own = self.layout, self.context.host.toolchain, self.layout.extra(self.package)
        if self.context.plan.environment.official:
            files.remove(layout.staged)  # the environment itself has that torch
        else:  # at a fixed path, for ccache's sake, and outside the environment, which may be the user's
            self._stage([wheel_of(self.context.plan.packages["torch"])], layout.staged)
        self._stage(sorted(own.glob("build/*.whl")), own / "installed")
        # torch's extension builder gives nvcc `-ccbin $CC`, which beats CUDAHOSTCXX. The last such option counts.
        host = self.planned.variables.get("CUDAHOSTCXX", toolchain.real_cxx)
        for_nvcc = ["-ccbin", host] if host != toolchain.real_cxx else []
        for compiler, last in ((toolchain.cc, []), (toolchain.cxx, []), (f"{toolchain.gpu_home}/bin/nvcc", for_nvcc)):
            command = f'{shlex.join([str(layout.tools_bin / "ccache"), compiler])} "$@" {shlex.join(last)}'
            files.write_text(layout.cached_compilers / Path(compiler).name, f"#!/bin/sh\nexec {command}\n", 0o777)

    def _stage(self, wheels: list[Path], target: Path) -> None:
        stamp, wanted = target / "hpctorch-wheels", fingerprint([(each, each.stat().st_mtime_ns) for each in wheels])
        if wheels and (files.text_of(stamp) != wanted or _is_staging_damaged(target)):
            files.remove(target)
            arguments = ["install", "--no-compile", f"--target={target}", *map(str, wheels)]
            self.context.executor.with_env(UNGUARDED).run(pip.offline(self.context.plan.environment.prefix, *arguments))
            files.write_text(stamp, wanted)


def _is_staging_damaged(folder: Path) -> bool:
    """Tell whether the wheels that were unpacked into a folder have lost a file, or have a changed one."""
    for info in folder.glob("*.dist-info"):
        hashes = checksums.parse_record(files.text_of(info / "RECORD"))
        inside = {name: sha256 for name, sha256 in hashes.items() if not name.startswith("..")}
        if not inside or checksums.list_mismatches(folder, inside):
            return True
    return False


class ConfigureTorch(Configure):
    def is_damaged(self) -> bool:
        return not has_wheel(self.planned) and not self.layout.cmake_hook.exists()

    def _configure(self) -> None:
        planned, output = self.planned, list[str]()
        for hook in (self.layout.cmake_hook, self.layout.early_cmake_hook):
            shutil.copyfile(data.FOLDER / hook.name, hook)
        for command in planned.configure:
            self.tree.watch(partial(self._run, command, output), rewrites_sources=command.rewrites_sources)
        asked = {**self.context.host.toolchain.inherited, **planned.variables}
        findings = list(configured.compare(planned.tree / "build", asked, "\n".join(output)))
        if dropped := faults(findings):
            problem = (
                f"stopped before the compile: {', '.join(each.name for each in dropped)} would be missing or wrong"
            )
            raise Diagnosed("\n".join([problem, *map(str, dropped)]))
        self.say("configured with " + ", ".join(f"{finding.name} ({finding.summary})" for finding in findings))
        installed = self.context.workspace.state.environment.packages
        lacks = configured.lacking(planned.tree / "build", self.site, planned.version)
        if lacks := [*lacks, *configured.lacking_triton(self.site, planned.version, installed)]:
            self.say(f"the official wheel has, and this build lacks: {', '.join(lacks)}")

    def _run(self, command: Command, output: list[str]) -> None:
        tree = self.planned.tree
        files.remove(tree / "build")  # on a second try, setup.py would take it for configured
        try:
            self.context.compiling(self.planned).with_env(command.variables).run(command.argv, tree, output.append)
        except CommandFailed:
            if not (command.proof and (tree / command.proof).exists()):
                raise
