"""With paths.scratch: the login node installs the wheels that a job has built and verified there."""

import shutil
from dataclasses import replace
from pathlib import Path

from hpctorch.diagnose.verification import Verifier
from hpctorch.errors import Diagnosed
from hpctorch.finding import Finding, select_faults
from hpctorch.plan.layout import Layout
from hpctorch.plan.planner import Plan
from hpctorch.providers.base import Provider
from hpctorch.steps.base import BuildStep
from hpctorch.steps.reuse import Reuse
from hpctorch.steps.verify import Verify
from hpctorch.system import files
from hpctorch.system.executor import Executor
from hpctorch.workspace.manifest import Manifest
from hpctorch.workspace.wheel_folder import has_wheel


class ScratchProvider(Provider):
    """Takes the place of a package's own provider once the downloads have ended. The login node never compiles."""

    def list_build_steps(self, plan: Plan) -> list[BuildStep]:
        return [ReuseFromScratch(self.context, plan, self.package), self._make_install(plan)]


class ReuseFromScratch(Reuse):
    """Copies the job's wheel."""

    def is_needed(self) -> bool:
        return not has_wheel(self.planned)

    def run(self) -> None:
        folder = Path(self.context.request.copy_of)
        built = Manifest.read(folder).packages[self.package]
        original = folder / "wheels" / built.wheel
        wheel = Path(shutil.copy(original, files.make_empty_folder(self.planned.wheel_folder)))
        if files.compute_sha256(wheel) != built.sha256:
            raise Diagnosed(f"{original} has changed since it was verified")
        scratch = Layout.around(folder)
        self._adopt(wheel, {"environment": str(scratch.environment), "workspace": str(scratch.root)}, built.lacks)


class VerifyCopy(Verify):
    """Checks the copy in one process. The job has run the same wheels and packages on ranks and on a GPU."""

    def _read_original(self) -> Manifest:
        return Manifest.read(Path(self.context.request.copy_of))

    def _find_srun_plugin(self, executor: Executor, program: Path) -> str:
        return self._read_original().expectations.srun_plugin

    def _run_checks(self, verifier: Verifier) -> list[Finding]:
        # Some extras cannot be imported without a GPU.
        on_cpu = replace(verifier, expected=replace(verifier.expected, gpu="", alone={}))
        findings = on_cpu.run_single_process_checks()
        if not select_faults(findings):
            findings += on_cpu.loaded()
        repeated = {finding.name for finding in findings}
        return findings + [finding for finding in self._read_original().verify if finding.name not in repeated]
