"""One host as a build finds it: the site's modules are loaded once, and its compilers are asked once."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from hpctorch.cluster import mpi_tarball, setup_effect, shell, toolchain
from hpctorch.cluster.allowance import allowance
from hpctorch.plan.facts import Allowance, Toolchain
from hpctorch.plan.layout import Layout
from hpctorch.plan.planner import PackagePlan, Plan
from hpctorch.plan.variables import matching
from hpctorch.site.expand import Unset, expand
from hpctorch.site.model import Site
from hpctorch.site.profile import Profile, strict_sections
from hpctorch.slurm.client import JobEnvironment
from hpctorch.system.executor import Executor


@dataclass(frozen=True)
class Host:
    profile: Profile
    site: Site
    layout: Layout
    submits: bool  # it is a login node, and a job will do the compile
    caller: Mapping[str, str]  # the environment of the user's shell
    variables: Mapping[str, str]  # that the profile may name
    shell: shell.SiteShell
    setup: setup_effect.SetupEffect
    unpacked_mpi: mpi_tarball.UnpackedMpi | None
    toolchain: Toolchain
    job: JobEnvironment
    allowance: Allowance

    def secrets_in(self, section: str) -> list[str]:
        return self.profile.secret_values(self.variables, section)

    def tmp_parent(self) -> Path | None:
        """None on a login node, when paths.tmp names a variable that only the job will have."""
        try:
            return Path(self.profile.cwd, expand(self.site.paths.tmp, self.variables))
        except Unset as variable:
            if self.submits:
                return None
            raise self.profile.error("paths.tmp", f"${variable} is not set on this host") from None

    def compile_variables(self, plan: Plan, package: PackagePlan) -> dict[str, str]:
        """The environment's own bin comes last, so that no compiler or linker from conda displaces the site's."""
        env = self.shell.env
        gpu_bin = [f"{self.toolchain.gpu_home}/bin"] if self.toolchain.gpu_home else []
        nvcc = Executor(env).which("nvcc")
        # Ahead of the site's only if another nvcc would win: the toolkit may sit among other programs, as in /usr.
        ahead = gpu_bin if nvcc and os.path.dirname(nvcc) not in gpu_bin else []
        path = [str(self.layout.tools_bin), *ahead, env.get("PATH", os.defpath), *gpu_bin]
        own_tools = self.layout.extra(package.name).glob("installed/bin")
        libraries = [*gpu_libraries(plan, Path(plan.environment.prefix)), *filter(None, [env.get("LD_LIBRARY_PATH")])]
        return {
            "PATH": ":".join([*path, f"{plan.environment.prefix}/bin", *map(str, own_tools)]),
            **({"LD_LIBRARY_PATH": ":".join(libraries)} if libraries else {}),
            "GIT_CEILING_DIRECTORIES": str(self.layout.sources),
            **package.variables,
        }


def gpu_libraries(plan: Plan, prefix: Path) -> list[str]:
    """For LD_LIBRARY_PATH. The official wheels' own CUDA must come first, or a module's libnvJitLink is mixed in."""
    bundled = plan.site_packages(prefix).glob("nvidia/*/lib") if plan.environment.official else ()
    return [*sorted(map(str, bundled)), *plan.features.libraries]


def describe_host(profile: Profile, caller: Mapping[str, str], *, submits: bool) -> Host:
    strict = strict_sections(submits)
    entered = shell.enter(profile.site(caller, strict=strict), caller)
    # A variable that is kept from the build may still be named by the profile.
    variables = {**matching(caller, "shaping", "never", "active_prefixes"), **entered.env}
    site = toolchain.with_cudnn(profile.site(caller, variables, strict=strict), entered.env)
    layout, setup, mpi = Layout(site.paths.workspace), setup_effect.measure(site, caller, entered), None
    if site.mpi.tarball:
        mpi = mpi_tarball.unpack(Path(site.mpi.tarball), layout.mpi, entered.env)
        entered = replace(entered, env=mpi.applied_to(entered.env))
    found, job = toolchain.probe(site, entered), JobEnvironment(caller)
    return Host(profile, site, layout, submits, caller, variables, entered, setup, mpi, found, job, allowance(job))
