"""With conda.in_place: the wheels are tried in a temporary venv, and go into the user's environment once they pass."""

from collections.abc import Sequence

from hpctorch.finding import Finding
from hpctorch.plan.planner import Plan
from hpctorch.steps.base import BuildStep, Context
from hpctorch.steps.install import Install, InstallFirst
from hpctorch.steps.own_environment import UseEnvironmentInPlace
from hpctorch.steps.verify import Verify
from hpctorch.system import files
from hpctorch.workspace.integrity import SEAL
from hpctorch.workspace.manifest import MANIFEST


class InstallOnTrial(InstallFirst):
    """Installs torch into a temporary venv on the user's environment."""

    def _make_environment(self) -> None:
        options = ["--system-site-packages", "--without-pip", "--clear"]
        python = self.plan.prefix / "bin/python"
        self.context.executor.run([python, "-I", "-m", "venv", *options, self.plan.trial_prefix])


class VerifyOnTrial(Verify):
    """Verifies the temporary venv."""

    def _get_python(self) -> str:
        return str(self.plan.trial_prefix / "bin/python")

    def _record_failure(self, fault: Finding) -> str:
        return f"so it was not installed into {self.plan.prefix}, and `current` has not moved"


class InstallInPlace(BuildStep):
    """Repeats the trial's installs in the user's own environment."""

    stage = "publish"
    title = "install in place"

    def __init__(
        self, context: Context, plan: Plan, environment: UseEnvironmentInPlace, installs: Sequence[Install]
    ) -> None:
        super().__init__(context, plan)
        self._environment = environment
        self._installs = installs

    def run(self) -> None:
        plan = self.plan
        workspace = self.context.workspace
        # Earlier builds shared this environment, and are about to lose their torch.
        for build_id in workspace.verified():
            if workspace.manifest(build_id).prefix == str(plan.prefix):
                (self.layout.builds / build_id / MANIFEST).unlink()
        was_unchanged = self._environment.is_unchanged()
        (plan.folder / SEAL).unlink(missing_ok=True)
        for install in self._installs:
            install.install_into(plan.prefix)
        if was_unchanged:
            # What an extra needs has just been added, and is no reason for another build.
            self._environment.accept_changes()
        files.remove(plan.trial_prefix)
