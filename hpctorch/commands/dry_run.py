"""The plan as text, for --dry-run."""

import os
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace

from hpctorch import secrets
from hpctorch.commands.forecast import forecast
from hpctorch.jobs.submit import will_submit
from hpctorch.plan import pip, routes, versions
from hpctorch.plan.planner import Command, PackagePlan, dry_plan
from hpctorch.secrets import redact
from hpctorch.site import mpi_backend
from hpctorch.site.model import Site
from hpctorch.slurm import batch
from hpctorch.workspace.request import Request


def describe(request: Request, *, here: bool) -> str:
    final, request = request.profile.site(os.environ), replace(request, profile=request.profile.in_scratch())
    profile = request.profile
    site = profile.site(os.environ)
    plan = dry_plan(site)
    missing = profile.missing_inputs()
    if site.conda.env:
        layout = f"{site.conda.env}, in place" if site.conda.in_place else f"a clone of {site.conda.env}"
    else:
        layout = "new"
    prefix = plan.prefix if site.conda.in_place else plan.folder.with_name("<id>") / "env"
    sections: dict[str, Iterable[str]] = {
        f"Site {site.name}": filter(None, [site.description, profile.path, f"workspace {site.paths.workspace}"]),
        "Missing inputs": [f"--set inputs.{name}=...  {text}" for name, text in missing.items()],
        "Proxy": [site.proxy] if site.proxy else [],
        "Modules": _modules(site),
        "Container": [f"{site.container.runtime}: {site.container.image}"] if site.container else [],
        "MPI": _mpi(site),
        "Setup": secrets.hide_shell(site.setup),
        "Environment": [
            f"{layout}, with packages from {', '.join(site.conda.channels)}",
            f"conda: {' '.join(plan.install.conda)}",
            f"tools: {' '.join(plan.install.tools)}",
            f"pip: {', '.join(filter(None, [*plan.install.pip, plan.install.triton, 'what torch requires']))}",
        ],
        "Official wheels": _official(site) if site.torch.prebuilt else [],
        **{package.title: _package(package, str(prefix)) for package in plan.packages.values()},
        "Store": forecast(request, submits=will_submit(request, here=here)),
        "Verify": [f"through activate.sh, alone and under `{site.mpi.launcher} -n 2`"],
        "Installed": [f"by the login node, into {final.paths.workspace}"] if final.paths.scratch else [],
        "Published": [f"to {final.publish}"] if final.publish else [],
        "Set by activate.sh": [f"{name}={value}" for name, value in secrets.hide(site.run_env).items()],
    }
    if will_submit(request, here=here):
        body = [f"exec {request.command}"]
        sections["Batch script"] = batch.script(batch.options(site), body, missing=missing).splitlines()
    blocks = ([f"  {line}".rstrip() for line in lines] for lines in sections.values())
    text = "\n\n".join("\n".join([title, *block]) for title, block in zip(sections, blocks) if block)
    return secrets.hide_values(redact(text), profile.secret_values(os.environ))


def _mpi(site: Site) -> Iterator[str]:
    yield f"backend: {mpi_backend.choose_backend(site.torch, site.mpi.backend)}"
    if site.mpi.tarball:
        yield f"unpacked from {site.mpi.tarball}"


def _modules(site: Site) -> Iterator[str]:
    if site.modules:
        yield from filter(None, [site.modules.purge_command])
        yield from (f"module use {folder}" for folder in site.modules.use)
        yield from (f"module load {name}" for name in site.modules.load)
        yield from (f"module unload {name}" for name in site.modules.unload)


def _official(site: Site) -> Iterator[str]:
    torch, place = versions.requested(site.torch), site.torch.prebuilt
    vision = site.torchvision and versions.requested(site.torchvision, versions.torchvision_for(torch))
    yield f"torch {torch}" + (f" and torchvision {vision}" if vision else "")
    yield f"for {site.gpu.kind if site.gpu else 'the CPU'}, from " + (
        "pip's or PyTorch's index" if place is True else str(place)
    )
    if ignored := routes.ignored_settings(site):
        yield f"warning: only a source build can honour {', '.join(ignored)}"


def _package(package: PackagePlan, prefix: str) -> Iterator[str]:
    source = package.source
    if source.kind != "backend":
        yield f"{source.kind} {source.location}" + (f" at {source.ref}" if source.ref else "")
    yield from (f"patch {patch}" for patch in package.patches)
    yield f"built with {package.front_end} in {package.tree}"
    yield from (f"  {name}={value}" for name, value in sorted(secrets.hide(package.variables).items()))
    wheels = package.wheel_folder.with_name(f"{package.name}-<fingerprint>")
    for command in (*package.configure, package.compile, Command(pip.offline(prefix, "install", f"{wheels}/*.whl"))):
        words = [*(f"{name}={value}" for name, value in command.variables.items()), *command.argv]
        yield "$ " + shlex.join(word.replace(str(package.wheel_folder), str(wheels)) for word in words)
