"""The plan as text, for --dry-run."""

import os
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace

from hpctorch import secrets
from hpctorch.commands.forecast import forecast
from hpctorch.jobs.submit import will_submit
from hpctorch.plan import pip, routes, versions
from hpctorch.plan.package_plan import Command, PackagePlan
from hpctorch.plan.planner import make_dry_plan
from hpctorch.secrets import redact
from hpctorch.site import mpi_backend
from hpctorch.site.model import Site
from hpctorch.slurm import batch
from hpctorch.workspace.request import Request


def describe(request: Request, *, here: bool) -> str:
    """Describe what a build would do, without its secrets."""
    final = request.profile.site(os.environ)
    request = replace(request, profile=request.profile.make_scratch_profile())
    profile = request.profile
    site = profile.site(os.environ)
    plan = make_dry_plan(site)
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
        "Modules": _describe_modules(site),
        "Container": [f"{site.container.runtime}: {site.container.image}"] if site.container else [],
        "MPI": _describe_mpi(site),
        "Setup": secrets.hide_shell(site.setup),
        "Environment": [
            f"{layout}, with packages from {', '.join(site.conda.channels)}",
            f"conda: {' '.join(plan.install.conda)}",
            f"tools: {' '.join(plan.install.tools)}",
            f"pip: {', '.join(filter(None, [*plan.install.pip, plan.install.triton, 'what torch requires']))}",
        ],
        "Official wheels": _describe_official_wheels(site) if site.torch.prebuilt else [],
        **{package.title: _describe_package(package, str(prefix)) for package in plan.packages.values()},
        "Store": forecast(request, submits=will_submit(request, here=here)),
        "Verify": [f"through activate.sh, alone and under `{site.mpi.launcher} -n 2`"],
        "Installed": [f"by the login node, into {final.paths.workspace}"] if final.paths.scratch else [],
        "Published": [f"to {final.publish}"] if final.publish else [],
        "Set by activate.sh": [f"{name}={value}" for name, value in secrets.hide(site.run_env).items()],
    }
    if will_submit(request, here=here):
        body = [f"exec {request.command}"]
        sections["Batch script"] = batch.render_build_script(
            batch.make_build_options(site), body, missing=missing
        ).splitlines()
    blocks = ([f"  {line}".rstrip() for line in lines] for lines in sections.values())
    text = "\n\n".join("\n".join([title, *block]) for title, block in zip(sections, blocks) if block)
    return secrets.hide_values(redact(text), profile.collect_secret_values(os.environ))


def _describe_mpi(site: Site) -> Iterator[str]:
    yield f"backend: {mpi_backend.choose_backend(site.torch, site.mpi.backend)}"
    if site.mpi.tarball:
        yield f"unpacked from {site.mpi.tarball}"


def _describe_modules(site: Site) -> Iterator[str]:
    if site.modules:
        yield from filter(None, [site.modules.purge_command])
        yield from (f"module use {folder}" for folder in site.modules.use)
        yield from (f"module load {name}" for name in site.modules.load)
        yield from (f"module unload {name}" for name in site.modules.unload)


def _describe_official_wheels(site: Site) -> Iterator[str]:
    torch = versions.get_requested_release(site.torch)
    names = f"torch {torch}"
    if site.torchvision:
        vision = versions.get_requested_release(site.torchvision, versions.find_torchvision_version(torch))
        if vision:
            names += f" and torchvision {vision}"
    yield names
    device = site.gpu.kind if site.gpu else "the CPU"
    place = "pip's or PyTorch's index" if site.torch.prebuilt is True else site.torch.prebuilt
    yield f"for {device}, from {place}"
    ignored = routes.list_ignored_settings(site)
    if ignored:
        yield f"warning: only a source build can honour {', '.join(ignored)}"


def _describe_package(package: PackagePlan, prefix: str) -> Iterator[str]:
    source = package.source
    if source.kind != "backend":
        yield f"{source.kind} {source.location}" + (f" at {source.ref}" if source.ref else "")
    yield from (f"patch {patch}" for patch in package.patches)
    yield f"built with {package.front_end} in {package.tree}"
    yield from (f"  {name}={value}" for name, value in sorted(secrets.hide(package.variables).items()))
    wheels = package.wheel_folder.with_name(f"{package.name}-<fingerprint>")
    install = Command(pip.make_offline_command(prefix, "install", f"{wheels}/*.whl"))
    for command in (*package.configure, package.compile, install):
        words = [*(f"{name}={value}" for name, value in command.variables.items()), *command.argv]
        yield "$ " + shlex.join(word.replace(str(package.wheel_folder), str(wheels)) for word in words)
