"""Prove the build the way a job will use it, and only then make it current."""

from __future__ import annotations

from pathlib import Path

from hpctorch.data import table
from hpctorch.diagnose.finding import Finding, faults
from hpctorch.diagnose.verification import Expectations, Verifier
from hpctorch.errors import CommandFailed, Diagnosed
from hpctorch.host import pip, prefixes, shell, slurm, toolchain
from hpctorch.host.executor import Executor
from hpctorch.plan.variables import is_on
from hpctorch.steps import activation, install, manifest, publish, reuse
from hpctorch.steps.compile import wheel_of
from hpctorch.steps.context import Step
from hpctorch.workspace import integrity
from hpctorch.workspace.manifest import MANIFEST, Manifest


class Verify(Step):
    stage = "verify"

    def fingerprint(self) -> str:
        return self.build.plan.id

    def is_intact(self) -> bool:
        return False  # the loop gets this far only if there is no sound build

    def run(self) -> None:
        build, plan = self.build, self.build.plan
        earlier = Manifest.read(plan.folder) if (plan.folder / MANIFEST).exists() else None
        expected = self._expectations()
        findings = self._checks(expected)
        if failed := faults(findings):
            raise self._failure(failed, earlier)
        build.run.say("\n".join(map(str, findings)))
        if build.site.conda.in_place:
            install.put_in_place(build)
        pip.guard(plan.prefix, [wheel_of(package).name for package in plan.packages.values()])
        integrity.seal(plan.prefix, plan.folder / integrity.SEAL, self._needed_packages(), plan.packages)
        record = manifest.describe(build, expected, earlier.verify if earlier else ()).after_passing(findings)
        (manifest.for_others(build, record) if plan.id in build.workspace.audiences else record).write(plan.folder)
        reuse.keep(build)
        publish.serve(build, plan.id, afresh=True)

    def _needed_packages(self) -> set[str]:
        """Those that hpctorch installed beside the built ones. It cannot repair a user's own environment."""
        build, plan = self.build, self.build.plan
        if build.site.conda.in_place:
            return set()
        of_extras = (wheel for name in plan.packages for wheel in build.layout.extra(name).glob("run/*.whl"))
        installed = {*integrity.packages_in(Path(plan.environment.prefix)), *map(prefixes.name_of, of_extras)}
        return installed - set(plan.packages)

    def _checks(self, expected: Expectations) -> list[Finding]:
        build, folder = self.build, self.build.plan.folder
        script, target = folder / "activate.sh", install.target_of(build)
        if not (script.exists() and folder.name in build.workspace.audiences):  # others may be using it
            activation.write(build, folder)
        executor = Executor(slurm.without_lost_nodes(shell.scrubbed(build.caller)), build.run.log)
        python = str(target / "bin/python") if build.site.conda.in_place else "python"
        return Verifier(executor, activation.activated(script), target, expected, folder, python).all_checks()

    def _failure(self, failed: list[Finding], earlier: Manifest | None) -> Exception:
        build, plan = self.build, self.build.plan
        if build.site.conda.in_place:
            consequence = f"so it was not installed into {plan.prefix}, and `current` has not moved"
        else:
            is_current = build.workspace.named_current == plan.id
            consequence = "and `current` names it" if is_current else "so `current` has not moved"
            if earlier:
                earlier.after_failing(failed[0]).write(plan.folder)
        # A fault with a fix needs no search through the log.
        kind, problem = (Diagnosed, "loads the wrong libraries") if failed[0].fix else (CommandFailed, "does not work")
        return kind("\n".join([f"the build {problem}, {consequence}", *map(str, failed)]))

    def _expectations(self) -> Expectations:
        build, site, torch = self.build, self.build.site, self.build.plan.torch
        libraries = {"mpi": toolchain.linked_mpi(build.compiling(torch), build.toolchain.cc, build.tmp)}
        has_nccl = is_on(torch.variables["USE_NCCL"])
        if site.gpu and isinstance(site.gpu.nccl, str) and site.gpu.nccl and has_nccl:
            libraries |= {"nccl": [site.gpu.nccl]} if is_on(torch.variables["USE_SYSTEM_NCCL"]) else {}
        alone, on_ranks = self._of_extras()
        return Expectations(
            version=torch.version,
            torchvision=bool(site.torchvision),
            gpu=site.gpu.kind if site.gpu else "",
            nccl=has_nccl,
            gpu_aware=site.mpi.gpu_aware,
            launcher=site.mpi.launcher,
            alone=alone,
            on_ranks=on_ranks,
            libraries=libraries,
        )

    def _of_extras(self) -> tuple[dict[str, str], dict[str, str]]:
        """Programs to run alone and on two ranks, by the names of their checks."""
        from hpctorch.host import wheels  # slow to load

        alone, on_ranks = {}, {}
        for extra in self.build.site.extras:
            known = table("extras").get(extra.name, {})
            stated = extra.imports or known.get("import")
            modules = [stated] if stated else wheels.modules_in(wheel_of(self.build.plan.packages[extra.name]))
            alone[f"extra {extra.name}"] = f"import {', '.join(['torch', *modules])}\n{known.get('alone', '')}"
            if "on_ranks" in known:
                on_ranks[f"extra {extra.name} on ranks"] = known["on_ranks"]
        return alone, on_ranks
