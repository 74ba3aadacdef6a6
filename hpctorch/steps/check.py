"""Find out in seconds whether the build can work, and repair what is hpctorch's own."""

from __future__ import annotations

import tempfile
from pathlib import Path

from hpctorch.diagnose.finding import NOTE, WARNING, Finding, faults
from hpctorch.errors import Diagnosed
from hpctorch.host import runtimes
from hpctorch.steps import manifest, publish, trees
from hpctorch.steps.compile import Compile
from hpctorch.steps.context import Step
from hpctorch.steps.environment import conda_for


class Check(Step):
    stage = "check"

    def fingerprint(self) -> str:
        return self.build.plan.id

    def is_intact(self) -> bool:
        return False  # the host may be another, or have changed

    def run(self) -> None:
        build = self.build
        if build.site.publish:
            publish.confirm(build)
        manifest.confirm_the_same(build)
        for name in build.plan.packages:
            if Compile(build, name).is_needed():
                trees.confirm(build, name)
        findings = build.findings
        findings += [*self._repairs(), *self._checks()]
        build.run.log.write("".join(f"{finding}\n" for finding in findings))
        for finding in findings:
            if finding.level in (NOTE, WARNING) and not build.request.only_checks:
                build.run.say(str(finding))
        if found := faults(findings):
            skip = f"If a check is wrong about this site, skip it: --set check.skip+={found[0].name}"
            raise Diagnosed("\n".join([f"{len(found)} problem(s) would stop this build", *map(str, found), skip]))

    def _repairs(self) -> list[Finding]:
        build = self.build
        if build.site.conda.in_place:
            return []
        prefix = Path(build.plan.environment.prefix)
        manager = conda_for(build, build.workspace.result("environment tools")["conda"])
        if manager.refill_cache(prefix, build.layout.tmp / "refill"):
            build.run.say("downloaded again the conda packages that had gone from paths.cache")
        done = runtimes.repair(build.executor, build.toolchain.cxx, prefix)
        return [Finding("runtime", NOTE, repair) for repair in done]

    def _checks(self) -> list[Finding]:
        from hpctorch.diagnose.checks import run_checks  # slow to load
        from hpctorch.diagnose.checks.subject import Subject

        build, plan = self.build, self.build.plan
        # In the workspace, so that a full TMPDIR is one finding and not twenty, and every node sees the programs.
        with tempfile.TemporaryDirectory(prefix="check-", dir=build.layout.tmp) as scratch:
            tmp = build.tmp_parent()
            return run_checks(
                Subject(
                    site=build.site,
                    plan=plan,
                    toolchain=build.toolchain,
                    checkouts=build.facts.checkouts,
                    allowance=build.allowance,
                    executor=build.compiling(plan.torch).with_env({"TMPDIR": scratch}),
                    scratch=Path(scratch),
                    tmp=tmp if tmp and tmp.is_dir() else None,
                    source_files=len(trees.inventory_of(build, "torch").listing.files),
                    on_login_node=build.submits,
                )
            )
