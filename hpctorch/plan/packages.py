"""What to install before a build."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from hpctorch import data
from hpctorch.plan import versions
from hpctorch.plan.facts import Checkout
from hpctorch.plan.variables import blas_of, cpu_defaults
from hpctorch.site.model import Site


@dataclass(frozen=True)
class Packages:
    tools: Sequence[str]
    conda: Sequence[str]
    pip: Sequence[str]
    triton: str = ""  # apart, since the build goes on if the index has none for this system


def name_of(spec: str) -> str:
    """Find the package's name in a conda spec such as `channel::name>=1`, or in the URL of a package."""
    if spec.endswith((".conda", ".tar.bz2")):
        return spec.rpartition("/")[2].rsplit("-", 2)[0].lower()
    name = re.match(r"[\w.*-]+", spec.partition("[")[0].rpartition("::")[2].strip())
    if name is None:
        return spec  # --dry-run has not expanded its variables, and in a build conda says what is wrong with it
    return name[0].lower()


def project_of(requirement: str) -> str:
    """The package in a pip requirement, which may still hold a variable."""
    return canonicalize_name(re.split(r"[^\w.-]", requirement.strip())[0])


def _overridden(ours: Iterable[str], theirs: Iterable[str]) -> list[str]:
    return list({name_of(spec): spec for spec in (*ours, *theirs)}.values())


def packages_for(site: Site, torch: str, checkouts: Mapping[str, Checkout]) -> Packages:
    known = data.packages()
    names = [package.name for package in (site.torch, site.torchvision) if package]
    is_forge = any("conda-forge" in channel for channel in site.conda.channels)
    tools = [*known.tools, *filter(None, [cpu_defaults(site).linker if is_forge else ""])]
    tool_names = {name_of(spec) for spec in tools}
    chosen = {name_of(spec) for spec in site.conda.packages}

    for_python = [versions.limited(name, torch) for package in names for name in known.python[package]]
    conda = ["pip", *(name for package in names for name in known.libraries.get(package, ()))]
    if not site.conda.env:
        conda = [f"python={site.conda.python or versions.release(torch).python[1]}", *for_python, *conda]
    if "BLAS" not in site.torch.env:
        for name in known.blas[blas_of(site)].packages:
            is_chosen = bool(site.conda.env) or name.removesuffix("-devel") in chosen
            conda.append(versions.limited(name, torch, only_faults=is_chosen, editable=site.torch.editable))
    openblas = known.openblas
    # This only spares a second solve. The environment step puts the variant right wherever it came from.
    if is_forge and not site.conda.env and not chosen & set(openblas.packages):
        conda += [f"{openblas.packages[0]}=*={openblas.right_build}", openblas.runtime]
    if site.gpu and site.gpu.magma_package:
        conda.append(site.gpu.magma_package)

    stated = [line for checkout in checkouts.values() for line in checkout.requirements]
    pip = [
        *(spec for spec in for_python if name_of(spec) not in chosen),
        *known.offline,
        *(stated if checkouts else known.usual_requirements),
        *site.conda.pip,
    ]
    elsewhere = {*tool_names, *known.not_from_pip}
    return Packages(
        tools=_overridden(tools, (spec for spec in site.conda.packages if name_of(spec) in tool_names)),
        conda=_overridden(conda, (spec for spec in site.conda.packages if name_of(spec) not in tool_names)),
        pip=[line for line in dict.fromkeys(pip) if project_of(line) not in elsewhere],
        triton=_triton(site, torch, checkouts.get("torch")),
    )


def _triton(site: Site, torch: str, checkout: Checkout | None) -> str:
    """Empty if none is wanted, if the profile names its own, or if the version is not known."""
    named = {*map(project_of, site.conda.pip), *map(name_of, site.conda.packages)}
    if not (site.gpu and site.gpu.triton) or named & set(data.packages().tritons):
        return ""
    if checkout and checkout.triton:
        return f"triton=={checkout.triton}"
    series = versions.release(torch).triton
    return f"triton=={series}.*" if series else ""


def packages_for_prebuilt(site: Site, torch: str) -> Packages:
    """The official wheels bring their own BLAS and image libraries."""
    known = data.packages()
    tool_names = {name_of(spec) for spec in known.tools}
    tools = [spec for spec in known.tools if site.extras or name_of(spec) != "cmake"]
    python = [] if site.conda.env else [f"python={site.conda.python or versions.release(torch).python[1]}"]
    conda = [*python, "pip", versions.limited("setuptools", torch) if site.extras else "setuptools", "wheel"]
    return Packages(
        tools=_overridden(tools, (spec for spec in site.conda.packages if name_of(spec) in tool_names)),
        conda=_overridden(conda, (spec for spec in site.conda.packages if name_of(spec) not in tool_names)),
        pip=[line for line in site.conda.pip if project_of(line) not in known.not_from_pip],
    )
