"""Chooses a provider for each package, and puts their steps in order."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from hpctorch.cluster.description import Host
from hpctorch.plan.planner import Plan
from hpctorch.providers.backend import BackendProvider
from hpctorch.providers.base import Provider, TorchProvider
from hpctorch.providers.editable import EditableProvider
from hpctorch.providers.extension import ExtraProvider, TorchvisionProvider
from hpctorch.providers.official import OfficialProvider
from hpctorch.providers.scratch import ScratchProvider, VerifyCopy
from hpctorch.providers.source import SourceProvider
from hpctorch.site.model import Package, Site
from hpctorch.steps.base import BuildStep, Context, DownloadStep, Step
from hpctorch.steps.check import Check
from hpctorch.steps.environment import MakeEnvironment
from hpctorch.steps.in_place import InstallInPlace
from hpctorch.steps.install import Install
from hpctorch.steps.own_environment import CloneEnvironment, UseEnvironmentInPlace
from hpctorch.steps.publish import Publish
from hpctorch.steps.tools import InstallTools
from hpctorch.steps.verify import Verify
from hpctorch.workspace.request import Request
from hpctorch.workspace.runs import RunRecord
from hpctorch.workspace.state import Workspace

AnyStep = TypeVar("AnyStep", bound=Step)


def choose_torch_provider(site: Site) -> type[TorchProvider]:
    if site.torch.prebuilt:
        return OfficialProvider
    if site.torch.editable:
        return EditableProvider
    return SourceProvider


def choose_provider(site: Site, package: Package) -> type[Provider]:
    """Choose the provider of a package that is compiled."""
    if package is site.torch:
        return choose_torch_provider(site)
    if package is site.torchvision:
        return TorchvisionProvider
    if package is site.backend:
        return BackendProvider
    return ExtraProvider


class Pipeline:
    """The steps of one request, up to its `until`."""

    def __init__(self, request: Request, host: Host, workspace: Workspace, run: RunRecord, tmp: Path) -> None:
        site = host.site
        types = {package.name: choose_provider(site, package) for package in site.packages}
        tree_types = {name: provider_type.tree_type for name, provider_type in types.items()}
        self.context = Context(request, host, workspace, run, tmp, tree_types)
        self.torch = choose_torch_provider(site)(self.context, "torch")
        self._providers = [provider_type(self.context, name) for name, provider_type in types.items()]

    def list_downloads(self) -> list[DownloadStep]:
        """List the steps that use the network. When they have run, the plan is final."""
        request = self.context.request
        if request.prepared:
            # A submitted job builds what was fetched for it, whatever has been edited since.
            return []
        steps = [step for provider in self._providers for step in provider.list_first_downloads()]
        steps += [InstallTools(self.context), self._environment]
        steps += [step for provider in self._providers for step in provider.list_later_downloads()]
        return _cut_after(request.until, steps)

    def make_check(self, plan: Plan) -> Check:
        return Check(self.context, plan, self.torch.list_notes(plan))

    def list_build_steps(self, plan: Plan) -> list[BuildStep]:
        """List the steps that follow the check."""
        context = self.context
        steps: list[BuildStep] = []
        verify: Verify
        if context.request.copy_of:
            for name in plan.packages:
                steps += ScratchProvider(context, name).list_build_steps(plan)
            verify = VerifyCopy(context, plan)
        else:
            for provider in self._providers:
                steps += provider.list_build_steps(plan)
            verify = self.torch.make_verify(plan, steps)
        steps.append(verify)
        if isinstance(self._environment, UseEnvironmentInPlace):
            installs = [step for step in steps if isinstance(step, Install)]
            steps.append(InstallInPlace(context, plan, self._environment, installs))
        steps.append(Publish(context, plan, verify))
        return _cut_after(context.request.until, steps)

    @cached_property
    def _environment(self) -> MakeEnvironment:
        settings = self.context.host.site.conda
        wheels = self.torch.make_finished_wheels()
        if settings.in_place:
            return UseEnvironmentInPlace(self.context, wheels)
        if settings.env:
            return CloneEnvironment(self.context, wheels)
        return MakeEnvironment(self.context, wheels)


def _cut_after(stage: str, steps: Sequence[AnyStep]) -> list[AnyStep]:
    """Drop the steps after the last one of a stage. `configure` and `compile` end with the first package."""
    positions = [index for index, step in enumerate(steps) if step.stage == stage]
    if not positions:
        return list(steps)
    if stage in ("configure", "compile"):
        return list(steps[: positions[0] + 1])
    return list(steps[: positions[-1] + 1])
