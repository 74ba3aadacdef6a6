"""`site validate --load`: check that all that a profile names is still there. Nothing is downloaded or written."""

import os
from collections.abc import Iterator
from dataclasses import replace

from hpctorch.cluster import shell, toolchain
from hpctorch.diagnose.checks import resources
from hpctorch.errors import HpctorchError
from hpctorch.finding import FAULT, OK, Finding
from hpctorch.site.model import Site
from hpctorch.site.profile import FROM_CALLER, Profile

GPU_FOLDER_KEYS = ("home", "cudnn", "nccl", "magma", "aotriton")


def validate_on_host(profile: Profile) -> list[Finding]:
    """Try the profile's modules, compilers, GPU folders and Slurm request on this machine."""
    profile.require_inputs(for_slurm=True)
    site = profile.site(os.environ, strict=FROM_CALLER)
    findings: list[Finding] = []
    try:
        for finding in _check_software(profile):
            findings.append(finding)
    except HpctorchError as error:
        # The modules are checked first, so an error after their finding comes from the compilers.
        name = "compilers" if findings else "modules"
        summary, _, evidence = str(error).partition("\n")
        findings.append(Finding(name, FAULT, summary, evidence))
    if site.slurm is not None:
        for finding in resources.check_slurm_request(site):
            findings.append(replace(finding, name="slurm"))
    return findings


def _check_software(profile: Profile) -> Iterator[Finding]:
    """Yield a finding for the modules, the compilers and each GPU folder. Raise if either of the first two fails."""
    site = profile.site(os.environ)
    if site.container:
        site = replace(site, setup=())
    entered = shell.load_site_environment(site, os.environ)
    yield Finding("modules", OK, " ".join(entered.modules) or "none")
    if site.container or site.mpi.tarball:
        return  # only a build can see inside a container or a tarball

    site = profile.site(os.environ, {**os.environ, **entered.env})
    site = toolchain.fill_in_cudnn(site, entered.env)
    compilers = toolchain.probe(site, entered)
    yield Finding("compilers", OK, f"{compilers.cc} and {compilers.cxx}")
    yield from _check_gpu_folders(site)


def _check_gpu_folders(site: Site) -> Iterator[Finding]:
    if not site.gpu:
        return
    for key in GPU_FOLDER_KEYS:
        folder = getattr(site.gpu, key)
        if not folder or not isinstance(folder, str):
            continue
        name = f"{site.gpu.kind}.{key}"
        if os.path.isdir(folder):
            yield Finding(name, OK, folder)
        else:
            yield Finding(name, FAULT, f"no {folder}")
