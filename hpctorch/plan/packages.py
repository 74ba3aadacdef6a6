"""Chooses the conda and pip packages to install before a build."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hpctorch import data
from hpctorch.plan import versions
from hpctorch.plan.facts import Checkout
from hpctorch.plan.variables import choose_blas, get_cpu_defaults
from hpctorch.site.model import Site


@dataclass(frozen=True)
class Packages:
    tools: Sequence[str]
    conda: Sequence[str]
    pip: Sequence[str]
    triton: str = ""  # apart, since the build goes on if the index has none for this system


def parse_conda_name(spec: str) -> str:
    """Find the package's name in a conda spec such as `channel::name>=1`, or in the URL of a package."""
    if spec.endswith((".conda", ".tar.bz2")):
        return spec.rpartition("/")[2].rsplit("-", 2)[0].lower()
    name = re.match(r"[\w.*-]+", spec.partition("[")[0].rpartition("::")[2].strip())
    if name is None:
        return spec  # --dry-run has not expanded its variables, and in a build conda says what is wrong with it
    return name[0].lower()


def list_limits(requirements: Iterable[str]) -> list[str]:
    """Make constraints of those pip requirements that limit a package's version on every system."""
    parsed = map(Requirement, requirements)
    return [f"{each.name}{each.specifier}" for each in parsed if each.specifier and not each.marker]


def parse_pip_name(requirement: str) -> str:
    """Find the package's name in a pip requirement, which may still hold a variable."""
    return canonicalize_name(re.split(r"[^\w.-]", requirement.strip())[0])


def choose_source_packages(site: Site, torch: str, checkouts: Mapping[str, Checkout]) -> Packages:
    """Choose the packages for a build from source."""
    known = data.packages()
    tools = list(known.tools)
    linker = get_cpu_defaults(site).linker
    if linker and _uses_conda_forge(site):
        tools.append(linker)

    python_packages = []
    libraries: list[str] = []
    for package in (site.torch, site.torchvision):
        if package:
            python_packages += [versions.make_limited_requirement(name, torch) for name in known.python[package.name]]
            libraries += known.libraries.get(package.name, ())

    named_in_profile = {parse_conda_name(spec) for spec in site.conda.packages}
    conda = []
    if not site.conda.env:
        conda += [_make_python_spec(site, torch), *python_packages]
    conda += ["pip", *libraries, *_list_blas_packages(site, torch, named_in_profile)]
    if site.gpu and site.gpu.magma_package:
        conda.append(site.gpu.magma_package)

    pip = [spec for spec in python_packages if parse_conda_name(spec) not in named_in_profile]
    pip += [*known.offline, *_list_source_requirements(checkouts), *site.conda.pip]
    tool_names = {parse_conda_name(spec) for spec in tools}
    not_from_pip = {*tool_names, *known.not_from_pip}

    profile_tools, profile_packages = _split_off_tools(site.conda.packages, tool_names)
    return Packages(
        tools=_override_specs(tools, profile_tools),
        conda=_override_specs(conda, profile_packages),
        pip=[line for line in dict.fromkeys(pip) if parse_pip_name(line) not in not_from_pip],
        triton=_choose_triton(site, torch, checkouts.get("torch")),
    )


def choose_prebuilt_packages(site: Site, torch: str) -> Packages:
    """Choose the packages for the official wheels, which bring their own BLAS and image libraries."""
    known = data.packages()
    conda = []
    if not site.conda.env:
        conda.append(_make_python_spec(site, torch))
    if site.extras:
        tools = list(known.tools)
        setuptools = versions.make_limited_requirement("setuptools", torch)
    else:
        tools = [spec for spec in known.tools if parse_conda_name(spec) != "cmake"]
        setuptools = "setuptools"
    conda += ["pip", setuptools, "wheel"]

    tool_names = {parse_conda_name(spec) for spec in known.tools}
    profile_tools, profile_packages = _split_off_tools(site.conda.packages, tool_names)
    return Packages(
        tools=_override_specs(tools, profile_tools),
        conda=_override_specs(conda, profile_packages),
        pip=[line for line in site.conda.pip if parse_pip_name(line) not in known.not_from_pip],
    )


def _uses_conda_forge(site: Site) -> bool:
    return any("conda-forge" in channel for channel in site.conda.channels)


def _make_python_spec(site: Site, torch: str) -> str:
    version = site.conda.python or versions.find_release_row(torch).python[1]
    return f"python={version}"


def _list_blas_packages(site: Site, torch: str, named_in_profile: set[str]) -> list[str]:
    """List the conda specs for torch's BLAS, and for the right variant of OpenBLAS."""
    known = data.packages()
    specs = []
    if "BLAS" not in site.torch.env:
        for name in known.blas[choose_blas(site)].packages:
            is_users_choice = bool(site.conda.env) or name.removesuffix("-devel") in named_in_profile
            specs.append(
                versions.make_limited_requirement(
                    name, torch, only_faults=is_users_choice, editable=site.torch.editable
                )
            )
    # This only spares a second solve. The environment step puts the variant right wherever it came from.
    openblas = known.openblas
    if _uses_conda_forge(site) and not site.conda.env and named_in_profile.isdisjoint(openblas.packages):
        specs += [f"{openblas.packages[0]}=*={openblas.right_build}", openblas.runtime]
    return specs


def _list_source_requirements(checkouts: Mapping[str, Checkout]) -> list[str]:
    """List the pip requirements that the sources state, or the usual requirements if nothing is fetched yet."""
    if not checkouts:
        return list(data.packages().usual_requirements)
    requirements: list[str] = []
    for checkout in checkouts.values():
        requirements += checkout.requirements
    return requirements


def _split_off_tools(specs: Sequence[str], tool_names: Collection[str]) -> tuple[list[str], list[str]]:
    """Split conda specs into those that name a build tool, and the others."""
    tools = [spec for spec in specs if parse_conda_name(spec) in tool_names]
    others = [spec for spec in specs if parse_conda_name(spec) not in tool_names]
    return tools, others


def _override_specs(defaults: Sequence[str], overrides: Sequence[str]) -> list[str]:
    """Join two lists of conda specs. An override replaces the default for the same package."""
    by_name = {parse_conda_name(spec): spec for spec in (*defaults, *overrides)}
    return list(by_name.values())


def _choose_triton(site: Site, torch: str, checkout: Checkout | None) -> str:
    """Choose the requirement on Triton.

    Return an empty text if no Triton is wanted, if the profile names a Triton, or if the version is not known.
    """
    if not site.gpu or not site.gpu.triton:
        return ""
    named = {parse_pip_name(line) for line in site.conda.pip} | {parse_conda_name(spec) for spec in site.conda.packages}
    if named & set(data.packages().tritons):
        return ""
    if checkout and checkout.triton:
        return f"triton=={checkout.triton}"
    series = versions.find_release_row(torch).triton
    if series:
        return f"triton=={series}.*"
    return ""
