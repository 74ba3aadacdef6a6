"""--prebuilt: torch and torchvision are the official wheels, which go into the environment as they are."""

from pathlib import Path

from hpctorch.cluster.description import Host
from hpctorch.envs.pip import Pip
from hpctorch.finding import WARNING, Finding
from hpctorch.plan import routes
from hpctorch.plan.facts import Official
from hpctorch.plan.planner import Plan
from hpctorch.providers.base import TorchProvider
from hpctorch.providers.official_wheels import OfficialWheels
from hpctorch.steps.environment import FinishedWheels


class OfficialProvider(TorchProvider):
    def make_finished_wheels(self) -> FinishedWheels:
        return WheelsOfPytorch(self.context.host)

    def list_notes(self, plan: Plan) -> list[Finding]:
        ignored = routes.list_ignored_settings(self.site)
        if not ignored:
            return []
        return [Finding("prebuilt", WARNING, f"only a source build can honour {', '.join(ignored)}")]


class WheelsOfPytorch(FinishedWheels):
    def __init__(self, host: Host) -> None:
        self._host = host

    def describe(self, draft: Plan) -> tuple[object, ...]:
        site = self._host.site
        gpu = site.gpu and (site.gpu.kind, site.gpu.arch, site.gpu.nccl, self._host.toolchain.gpu_parts)
        vision = site.torchvision and (site.torchvision.version, site.torchvision.ref)
        # A file that was replaced may have the old size and mtime, but cannot have the old ctime.
        local = [(path.name, path.stat().st_ctime_ns) for path in sorted(Path(str(site.torch.prebuilt)).glob("*.whl"))]
        return site.torch.prebuilt, site.torch.variant, local, draft.torch_version, vision, gpu

    def install(self, pip: Pip, python: str) -> Official:
        return OfficialWheels(self._host, pip, python).install()
