"""`site validate --load`: is all that a profile names still there? It downloads and writes nothing."""

import os
from collections.abc import Iterator
from dataclasses import replace

from hpctorch.cluster import shell, toolchain
from hpctorch.diagnose.checks import resources
from hpctorch.errors import HpctorchError
from hpctorch.finding import FAULT, OK, Finding
from hpctorch.site.profile import FROM_CALLER, Profile


def validate_on_host(profile: Profile) -> list[Finding]:
    profile.require_inputs(for_slurm=True)
    site = profile.site(os.environ, strict=FROM_CALLER)
    findings: list[Finding] = []
    try:
        findings += _software(profile)
    except HpctorchError as error:
        summary, _, evidence = str(error).partition("\n")
        findings.append(Finding("compilers" if findings else "modules", FAULT, summary, evidence))
    if site.slurm is not None:
        findings += (replace(finding, name="slurm") for finding in resources.request(site))
    return findings


def _software(profile: Profile) -> Iterator[Finding]:
    site = profile.site(os.environ)
    entered = shell.enter(replace(site, setup=()) if site.container else site, os.environ)
    yield Finding("modules", OK, " ".join(entered.modules) or "none")
    if site.container or site.mpi.tarball:
        return  # only a build can see inside those
    site = toolchain.with_cudnn(profile.site(os.environ, {**os.environ, **entered.env}), entered.env)
    found = toolchain.probe(site, entered)
    yield Finding("compilers", OK, f"{found.cc} and {found.cxx}")
    for key in ("home", "cudnn", "nccl", "magma", "aotriton") if site.gpu else ():
        if site.gpu and isinstance(folder := getattr(site.gpu, key), str) and folder:
            is_there = os.path.isdir(folder)
            yield Finding(f"{site.gpu.kind}.{key}", OK if is_there else FAULT, folder if is_there else f"no {folder}")
