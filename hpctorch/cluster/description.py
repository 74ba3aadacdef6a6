"""One host as a build finds it: the site's modules are loaded once, and its compilers are asked once."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from hpctorch.cluster import mpi_tarball, setup_effect, shell, toolchain
from hpctorch.cluster.allowance import measure_resource_limits
from hpctorch.plan.facts import ResourceLimits, Toolchain
from hpctorch.plan.layout import Layout
from hpctorch.plan.package_plan import PackagePlan
from hpctorch.plan.planner import Plan
from hpctorch.plan.variables import select_variables
from hpctorch.site.expand import UnsetVariable, expand
from hpctorch.site.model import Site
from hpctorch.site.profile import Profile, list_strict_sections
from hpctorch.slurm.client import JobEnvironment
from hpctorch.system.executor import Executor


@dataclass(frozen=True)
class Host:
    """The profile, the environment, the compilers and the resources of the host that this process runs on."""

    profile: Profile
    site: Site
    layout: Layout
    submits: bool  # this is a login node, and a job will do the compile
    caller: Mapping[str, str]  # the environment of the user's shell
    variables: Mapping[str, str]  # the variables that the profile may name
    shell: shell.SiteShell
    setup: setup_effect.SetupEffect
    unpacked_mpi: mpi_tarball.UnpackedMpi | None
    toolchain: Toolchain
    job: JobEnvironment
    allowance: ResourceLimits

    def list_secrets_in(self, section: str) -> list[str]:
        """List the secret values that a section of the profile refers to."""
        return self.profile.collect_secret_values(self.variables, section)

    def resolve_tmp_parent(self) -> Path | None:
        """Expand paths.tmp. Return None on a login node if the path names a variable that only the job will have."""
        try:
            return Path(self.profile.cwd, expand(self.site.paths.tmp, self.variables))
        except UnsetVariable as variable:
            if self.submits:
                return None
            raise self.profile.error("paths.tmp", f"${variable} is not set on this host") from None

    def make_compile_variables(self, plan: Plan, package: PackagePlan) -> dict[str, str]:
        """Return the variables to set, on top of the site's environment, while a package is compiled."""
        variables = {"PATH": ":".join(self._list_program_folders(plan, package))}
        libraries = list_gpu_library_folders(plan, Path(plan.environment.prefix))
        if self.shell.env.get("LD_LIBRARY_PATH"):
            libraries.append(self.shell.env["LD_LIBRARY_PATH"])
        if libraries:
            variables["LD_LIBRARY_PATH"] = ":".join(libraries)
        variables["GIT_CEILING_DIRECTORIES"] = str(self.layout.sources)
        variables.update(package.variables)
        return variables

    def _list_program_folders(self, plan: Plan, package: PackagePlan) -> list[str]:
        """List the parts of PATH for compiling a package."""
        site_path = self.shell.env.get("PATH", os.defpath)
        folders = [str(self.layout.tools_bin)]
        if self.toolchain.gpu_home:
            gpu_bin = f"{self.toolchain.gpu_home}/bin"
            # The toolkit goes first only if another nvcc would win, since it may sit among other programs, as in /usr.
            nvcc = Executor(self.shell.env).which("nvcc")
            if nvcc and os.path.dirname(nvcc) != gpu_bin:
                folders.append(gpu_bin)
            folders += [site_path, gpu_bin]
        else:
            folders.append(site_path)
        # The environment's bin comes after the site's, so that no compiler or linker from conda displaces the site's.
        folders.append(f"{plan.environment.prefix}/bin")
        folders += [str(folder) for folder in self.layout.extra(package.name).glob("installed/bin")]
        return folders


def list_gpu_library_folders(plan: Plan, prefix: Path) -> list[str]:
    """List the folders of GPU libraries for LD_LIBRARY_PATH.

    The CUDA that comes with the official wheels must be first, or a module's libnvJitLink is mixed in.
    """
    folders = []
    if plan.environment.official:
        folders += sorted(str(folder) for folder in plan.site_packages(prefix).glob("nvidia/*/lib"))
    return [*folders, *plan.features.libraries]


def describe_host(profile: Profile, caller: Mapping[str, str], *, submits: bool) -> Host:
    """Load the site's modules, run its `setup`, unpack its MPI tarball and probe its compilers."""
    strict = list_strict_sections(submits)
    site_shell = shell.load_site_environment(profile.site(caller, strict=strict), caller)
    # A variable that is kept from the build may still be named by the profile.
    variables = {**select_variables(caller, "shaping", "never", "active_prefixes"), **site_shell.env}
    site = toolchain.fill_in_cudnn(profile.site(caller, variables, strict=strict), site_shell.env)
    layout = Layout(site.paths.workspace)
    setup = setup_effect.measure(site, caller, site_shell)
    unpacked_mpi = None
    if site.mpi.tarball:
        unpacked_mpi = mpi_tarball.unpack(Path(site.mpi.tarball), layout.mpi, site_shell.env)
        site_shell = replace(site_shell, env=unpacked_mpi.add_to_environment(site_shell.env))
    site_toolchain = toolchain.probe(site, site_shell)
    job = JobEnvironment(caller)
    return Host(
        profile=profile,
        site=site,
        layout=layout,
        submits=submits,
        caller=caller,
        variables=variables,
        shell=site_shell,
        setup=setup,
        unpacked_mpi=unpacked_mpi,
        toolchain=site_toolchain,
        job=job,
        allowance=measure_resource_limits(job),
    )
