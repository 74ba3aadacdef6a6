"""Checks that torch supports the versions of everything around it, as the tools themselves report them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from packaging.version import Version

from hpctorch.diagnose.checks.subject import CheckContext, explain_failure, fault, ok
from hpctorch.finding import FAULT, NOTE, Finding
from hpctorch.plan import versions

# These compilers define __GNUC__ too, although they are not GCC.
OTHER_COMPILER_MACROS = ("__clang__", "__NVCOMPILER", "__INTEL_COMPILER")


def judge_version(context: CheckContext, name: str, version: str, evidence: str, fix_template: str) -> Finding:
    """Judge a dependency's version against torch's minimum and known limits, and return the most serious finding.

    The {} in `fix_template` is replaced by the range of versions that would work.
    """
    torch = context.plan.torch_version
    problems = []
    minimum = _find_minimum_version(context, name)
    if minimum and Version(version) < Version(minimum):
        summary = f"torch {torch} needs {name} {minimum} or later"
        problems.append(fault(summary, evidence, fix_template.format(f">={minimum}")))
    for limit in versions.list_version_limits(torch):
        is_waived = limit.unless in context.executor.env or limit.cpu not in ("", context.site.cpu)
        if limit.package == name and not versions.meets_specifier(version, limit.allowed) and not is_waived:
            summary = f"torch {torch} needs {name}{limit.allowed}: {limit.reason}"
            problems.append(Finding("", limit.level, summary, evidence, fix_template.format(limit.allowed)))

    for problem in problems:
        if problem.level == FAULT:
            return problem
    if problems:
        return problems[0]
    return ok(f"{name} {version}")


def _find_minimum_version(context: CheckContext, name: str) -> str | None:
    """Return the minimum version that the checkout states for a dependency, or else the minimum in the table."""
    release = versions.find_release_row(context.plan.torch_version)
    stated = context.find_stated_minimum(name)
    if stated:
        return stated
    if name == "python":
        return release.python[0]
    return release.oldest.get(name)


def check_torchvision(context: CheckContext) -> Iterator[Finding]:
    """Check that torchvision is of the release series that goes with this torch."""
    torch = context.plan.torch_version
    if not versions.is_known_release(torch):
        yield Finding("", NOTE, f"torch {torch} is newer than hpctorch's tables, so the newest known limits apply")
        return
    vision = context.plan.packages.get("torchvision")
    if not vision:
        return

    paired = versions.find_torchvision_version(torch)
    actual_series = Version(versions.get_series(vision.version))
    paired_series = Version(versions.get_series(paired))
    newest_known = versions.find_torchvision_version("999.0")
    is_paired_with_newest = versions.get_series(paired) == versions.get_series(newest_known)
    if actual_series == paired_series:
        yield ok(f"torchvision {vision.version} goes with torch {torch}")
    elif actual_series > paired_series and is_paired_with_newest:
        yield Finding("", NOTE, f"torchvision {vision.version} is newer than hpctorch's tables")
    else:
        evidence = f"{vision.tree}/version.txt says {context.plan.facts.checkouts['torchvision'].version}"
        fix = f"--set torchvision.ref=v{paired} --set torchvision.version=null"
        yield fault(f"torch {torch} goes with torchvision {paired}", evidence, fix)


def check_python(context: CheckContext) -> Iterator[Finding]:
    torch = context.plan.torch_version
    version = context.executor.output(context.python, "-c", "import platform; print(platform.python_version())").strip()
    _, usual, newest = versions.find_release_row(torch).python
    evidence = f"{context.python} is {version}"
    fix = f"--set conda.python={usual}"
    if context.site.conda.env:
        fix += " --set conda.env=null --set conda.in_place=null"

    if Version(versions.get_series(version)) <= Version(newest):
        yield judge_version(context, "python", version, evidence, fix)
    elif versions.is_known_release(torch):
        yield fault(f"torch {torch} supports Python up to {newest}", evidence, fix)
    else:
        yield Finding("", NOTE, f"Python {version} is newer than hpctorch's tables")


def check_gcc(context: CheckContext) -> Iterator[Finding]:
    listing = context.capture(context.toolchain.cxx, "-dM", "-E", "-x", "c++", "/dev/null").out
    macros = dict(re.findall(r"^#define (\w+) (.*)$", listing, re.MULTILINE))
    if "__GNUC__" not in macros or any(name in macros for name in OTHER_COMPILER_MACROS):
        yield Finding("", NOTE, f"hpctorch knows version limits only for GCC; this is {macros.get('__VERSION__', '?')}")
        return
    version = ".".join(macros[name] for name in ("__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__"))
    evidence = f"{context.toolchain.cxx} runs {context.toolchain.real_cxx}, which is {version}"
    yield judge_version(context, "gcc", version, evidence, "put a GCC{} and its MPI in modules.load")


def check_cmake(context: CheckContext) -> Iterator[Finding]:
    result = context.capture("cmake", "--version")
    match = re.search(r"version (\d+(?:\.\d+)+)", result.out)
    if match:
        yield judge_version(context, "cmake", match[1], f"cmake {match[0]}", "--set 'conda.packages+=cmake{}'")
    else:
        yield explain_failure("CMake does not run", result, "hpctorch build --update")


def check_packages(context: CheckContext) -> Iterator[Finding]:
    """Check that numpy and setuptools can be imported, and have versions that this torch supports."""
    for name in ("numpy", "setuptools"):
        result = context.capture(context.python, "-c", f"import {name}; print({name}.__version__)")
        if result.ok:
            version = result.out.strip()
            evidence = f"{context.python} imports {name} {version}"
            yield judge_version(context, name, version, evidence, f"--set 'conda.packages+={name}{{}}'")
        else:
            yield explain_failure(f"{name} cannot be imported", result, "hpctorch build --update")
