"""Find out in seconds whether the build can work, and repair what is hpctorch's own."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from hpctorch import data
from hpctorch.diagnose.checks import run_checks
from hpctorch.diagnose.checks.subject import Subject
from hpctorch.envs import runtimes
from hpctorch.errors import Diagnosed
from hpctorch.finding import NOTE, OK, WARNING, Finding, faults
from hpctorch.plan import routes, versions
from hpctorch.plan.variables import cpu_defaults
from hpctorch.publish.access import Audience
from hpctorch.publish.audience import check_audience_access
from hpctorch.site.mpi_backend import find_reason_for_upstream
from hpctorch.steps.base import Step
from hpctorch.system import files
from hpctorch.workspace.from_manifest import confirm_the_same
from hpctorch.workspace.wheel_folder import has_wheel


class Check(Step):
    stage = "check"

    def run(self) -> None:
        context, plan, findings = self.context, self.context.plan, self.context.findings
        if self.site.publish:
            check_audience_access(context.build, Audience.named(self.site.publish))
        confirm_the_same(context.request.same_as, context.host, plan, context.workspace.state.environment.packages)
        for name, package in plan.packages.items():
            if not has_wheel(package):
                context.trees[name].confirm()
        findings += () if self.site.conda.in_place else self._repairs()
        findings += () if context.request.copy_of else [*self._about_the_route(), *self._checks()]
        files.remove(self.layout.linker)
        if any((finding.name, finding.level) == ("linker", OK) for finding in findings):
            files.replace_symlink(
                self.layout.linker, self.layout.tools_environment / "bin" / cpu_defaults(self.site).linker
            )
        context.run.log.write("".join(f"{finding}\n" for finding in findings))
        for finding in findings:
            if finding.level in (NOTE, WARNING) and not context.request.only_checks:
                self.say(str(finding))
        if found := faults(findings):
            skip = f"If a check is wrong about this site, skip it: --set check.skip+={found[0].name}"
            raise Diagnosed("\n".join([f"{len(found)} problem(s) would stop this build", *map(str, found), skip]))

    def _about_the_route(self) -> Iterator[Finding]:
        if self.context.request.prepared:
            return  # the login node has said it
        if not self.site.backend and not self.site.mpi.backend:
            yield from self._about_the_backend()
        if self.site.torch.prebuilt and (ignored := routes.ignored_settings(self.site)):
            yield Finding("prebuilt", WARNING, f"only a source build can honour {', '.join(ignored)}")
        elif routes.could_be_prebuilt(self.site) and not has_wheel(self.context.plan.first):
            yield Finding("prebuilt", NOTE, "with --prebuilt, the official wheel would get its MPI backend in minutes")

    def _about_the_backend(self) -> Iterator[Finding]:
        """Say why the build keeps upstream's MPI backend, where the user could choose ours."""
        if versions.within(self.context.plan.torch_version, data.backend().torch):
            summary = f"this build uses upstream's MPI backend, because {find_reason_for_upstream(self.site.torch)}"
            fix = "for bfloat16, AVG, FSDP2 and timeouts, add --set mpi.backend=hpctorch"
            yield Finding("mpi-backend", NOTE, summary, fix=fix)

    def _repairs(self) -> list[Finding]:
        context, prefix = self.context, Path(self.context.plan.environment.prefix)
        if context.conda().refill_cache(prefix, self.layout.tmp / "refill"):
            self.say("downloaded again the conda packages that had gone from paths.cache")
        done = runtimes.repair(context.executor, context.host.toolchain.cxx, prefix)
        return [Finding("runtime", NOTE, repair) for repair in done]

    def _checks(self) -> list[Finding]:
        context, plan, tmp = self.context, self.context.plan, self.context.host.tmp_parent()
        # In the workspace, so that a full TMPDIR is one finding and not twenty, and every node sees the programs.
        with tempfile.TemporaryDirectory(prefix="check-", dir=self.layout.tmp) as scratch:
            executor = context.compiling(plan.first).with_env({"TMPDIR": scratch})
            count = len(context.trees[plan.first.name].inventory.listing.files)
            tmp = tmp if tmp and tmp.is_dir() else None
            return run_checks(Subject(context.host, plan, executor, Path(scratch), tmp, count))
