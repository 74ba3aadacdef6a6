"""Finds out in seconds whether the build can work, and repairs what is hpctorch's own."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from hpctorch.diagnose.checks import run_checks
from hpctorch.diagnose.checks.subject import CheckContext
from hpctorch.envs import runtimes
from hpctorch.errors import Diagnosed
from hpctorch.finding import NOTE, OK, WARNING, Finding, select_faults
from hpctorch.plan.planner import Plan
from hpctorch.plan.variables import get_cpu_defaults
from hpctorch.publish.access import Audience
from hpctorch.publish.audience import check_audience_access
from hpctorch.steps.base import BuildStep, Context
from hpctorch.system import files
from hpctorch.workspace.from_manifest import confirm_unchanged
from hpctorch.workspace.wheel_folder import has_wheel


class ChecksFailed(Diagnosed):
    """A check has found a fault. `findings` has everything that the checks found."""

    def __init__(self, message: str, findings: Sequence[Finding]) -> None:
        super().__init__(message)
        self.findings = findings


class Check(BuildStep):
    """Runs the checks. `notes` is what torch's provider has to say about the profile."""

    stage = "check"

    def __init__(self, context: Context, plan: Plan, notes: Sequence[Finding]) -> None:
        super().__init__(context, plan)
        self._notes = notes
        self.findings: list[Finding] = []

    def run(self) -> None:
        context = self.context
        self._confirm_inputs()
        if not self.site.conda.in_place:
            self.findings += self._repair_environment()
        if not context.request.copy_of:
            # In a job that `build` submitted, the login node has shown the notes already.
            if not context.request.prepared:
                self.findings += self._notes
            self.findings += self._run_checks()
        self._choose_linker()
        self._report()

    def _confirm_inputs(self) -> None:
        """Stop if the audience could not use the build, or if it would not be made from what was asked for."""
        context = self.context
        if self.site.publish:
            check_audience_access(context.describe_build(self.plan), Audience.named(self.site.publish))
        installed = context.workspace.state.environment.packages
        confirm_unchanged(context.request.same_as, context.host, self.plan, installed)
        for name, package in self.plan.packages.items():
            if not has_wheel(package):
                context.trees[name].confirm()

    def _repair_environment(self) -> list[Finding]:
        context = self.context
        prefix = Path(self.plan.environment.prefix)
        if context.make_conda().refill_cache(prefix, self.layout.tmp / "refill"):
            self.say("downloaded again the conda packages that had gone from paths.cache")
        repairs = runtimes.repair(context.executor, context.host.toolchain.cxx, prefix)
        return [Finding("runtime", NOTE, repair) for repair in repairs]

    def _run_checks(self) -> list[Finding]:
        host = self.context.host
        tmp = host.resolve_tmp_parent()
        if tmp and not tmp.is_dir():
            tmp = None
        source_files = len(self.context.trees[self.plan.first.name].inventory.listing.files)
        # In the workspace, so that a full TMPDIR is one finding and not twenty, and every node sees the programs.
        with tempfile.TemporaryDirectory(prefix="check-", dir=self.layout.tmp) as scratch:
            executor = self.make_compiling_executor(self.plan.first).with_env({"TMPDIR": scratch})
            return run_checks(CheckContext(host, self.plan, executor, Path(scratch), tmp, source_files))

    def _choose_linker(self) -> None:
        """Put the fast linker where the CMake hook looks for it, if it has just worked here."""
        files.remove(self.layout.linker)
        if any(finding.name == "linker" and finding.level == OK for finding in self.findings):
            linker = self.layout.tools_environment / "bin" / get_cpu_defaults(self.site).linker
            files.replace_symlink(self.layout.linker, linker)

    def _report(self) -> None:
        """Log every finding, show the notes and warnings, and raise if there is a fault."""
        self.context.run.log.write("".join(f"{finding}\n" for finding in self.findings))
        for finding in self.findings:
            if finding.level in (NOTE, WARNING) and not self.context.request.only_checks:
                self.say(str(finding))
        found = select_faults(self.findings)
        if found:
            skip = f"If a check is wrong about this site, skip it: --set check.skip+={found[0].name}"
            lines = [f"{len(found)} problem(s) would stop this build", *map(str, found), skip]
            raise ChecksFailed("\n".join(lines), self.findings)
