"""What every provider offers."""

from collections.abc import Sequence

from hpctorch.finding import Finding
from hpctorch.plan.planner import Plan
from hpctorch.steps.base import BuildStep, Context, DownloadStep
from hpctorch.steps.environment import FinishedWheels
from hpctorch.steps.install import Install, InstallFirst
from hpctorch.steps.verify import Verify
from hpctorch.workspace.manifest import Manifest
from hpctorch.workspace.trees import SourceTree


class Provider:
    """Gives the steps that obtain one package."""

    tree_type = SourceTree

    def __init__(self, context: Context, package: str) -> None:
        self.context = context
        self.package = package
        self.site = context.host.site

    def list_first_downloads(self) -> list[DownloadStep]:
        """List the downloads that decide what the environment needs, and so come before it."""
        return []

    def list_later_downloads(self) -> list[DownloadStep]:
        """List the downloads that need the environment or the tools."""
        return []

    def list_build_steps(self, plan: Plan) -> list[BuildStep]:
        """List the steps that make the package's wheel and install it."""
        return []

    def _make_install(self, plan: Plan) -> Install:
        """Make the step that installs the wheel. The first of these also makes the build's environment."""
        if self.package == plan.first.name:
            return InstallFirst(self.context, plan, self.package)
        return Install(self.context, plan, self.package)


class TorchProvider(Provider):
    """The provider of torch, which also decides a few things for the whole build."""

    def make_finished_wheels(self) -> FinishedWheels:
        """Give the wheels that go into the environment as they are."""
        return FinishedWheels()

    def list_notes(self, plan: Plan) -> list[Finding]:
        """List what the user should know about this way of obtaining torch."""
        return []

    def make_verify(self, plan: Plan, earlier_steps: Sequence[BuildStep]) -> Verify:
        """Make the step that verifies the build."""
        return Verify(self.context, plan)

    def is_current(self, plan: Plan, manifest: Manifest) -> bool:
        """Tell whether a verified build with the plan's id has the plan's wheels."""
        return True
