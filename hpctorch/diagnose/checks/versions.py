"""torch against the versions of everything around it, as the tools themselves report them."""

import re
from collections.abc import Iterator

from packaging.version import Version

from hpctorch import data
from hpctorch.diagnose.checks.subject import Subject, failed, fault, ok
from hpctorch.finding import FAULT, NOTE, Finding
from hpctorch.plan import versions


def judge(subject: Subject, name: str, found: str, evidence: str, fix: str) -> Iterator[Finding]:
    """Against the checkout's own minimum, else the table's, and against the known limits. `fix` has {} for a range."""
    torch = subject.plan.torch_version
    release = versions.release(torch)
    tabled = release.python[0] if name == "python" else release.oldest.get(name, "")
    oldest = (subject.stated_minimum(name) if name in data.checks().minimums else "") or tabled
    problems = []
    if oldest and Version(found) < Version(oldest):
        problems.append(fault(f"torch {torch} needs {name} {oldest} or later", evidence, fix.format(f">={oldest}")))
    for row in versions.limits(torch):
        is_waived = row.unless in subject.executor.env or row.cpu not in ("", subject.site.cpu)
        if row.package == name and not versions.within(found, row.allowed) and not is_waived:
            summary = f"torch {torch} needs {name}{row.allowed}: {row.reason}"
            problems.append(Finding("", row.level, summary, evidence, fix.format(row.allowed)))
    yield from sorted(problems, key=lambda problem: problem.level != FAULT)[:1] or [ok(f"{name} {found}")]


def torchvision(subject: Subject) -> Iterator[Finding]:
    torch = subject.plan.torch_version
    if not versions.is_known(torch):
        yield Finding("", NOTE, f"torch {torch} is newer than hpctorch's tables, so the newest known limits apply")
    elif vision := subject.plan.packages.get("torchvision"):
        paired = versions.torchvision_for(torch)
        found, wanted = (Version(versions.series(version)) for version in (vision.version, paired))
        is_newest = versions.series(paired) == versions.series(versions.torchvision_for("999.0"))
        if found == wanted:
            yield ok(f"torchvision {vision.version} goes with torch {torch}")
        elif found > wanted and is_newest:
            yield Finding("", NOTE, f"torchvision {vision.version} is newer than hpctorch's tables")
        else:
            evidence = f"{vision.tree}/version.txt says {subject.plan.facts.checkouts['torchvision'].version}"
            fix = f"--set torchvision.ref=v{paired} --set torchvision.version=null"
            yield fault(f"torch {torch} goes with torchvision {paired}", evidence, fix)


def python(subject: Subject) -> Iterator[Finding]:
    torch = subject.plan.torch_version
    found = subject.executor.output(subject.python, "-c", "import platform; print(platform.python_version())").strip()
    _, usual, newest = versions.release(torch).python
    evidence, fix = f"{subject.python} is {found}", f"--set conda.python={usual}"
    if subject.site.conda.env:
        fix += " --set conda.env=null --set conda.in_place=null"
    if Version(versions.series(found)) <= Version(newest):
        yield from judge(subject, "python", found, evidence, fix)
    elif versions.is_known(torch):
        yield fault(f"torch {torch} supports Python up to {newest}", evidence, fix)
    else:
        yield Finding("", NOTE, f"Python {found} is newer than hpctorch's tables")


def gcc(subject: Subject) -> Iterator[Finding]:
    listing = subject.capture(subject.toolchain.cxx, "-dM", "-E", "-x", "c++", "/dev/null").out
    macros = dict(re.findall(r"^#define (\w+) (.*)$", listing, re.MULTILINE))
    if "__GNUC__" not in macros or macros.keys() & {"__clang__", "__NVCOMPILER", "__INTEL_COMPILER"}:
        yield Finding("", NOTE, f"hpctorch knows version limits only for GCC; this is {macros.get('__VERSION__', '?')}")
        return
    found = ".".join(macros[name] for name in ("__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__"))
    evidence = f"{subject.toolchain.cxx} runs {subject.toolchain.real_cxx}, which is {found}"
    yield from judge(subject, "gcc", found, evidence, "put a GCC{} and its MPI in modules.load")


def cmake(subject: Subject) -> Iterator[Finding]:
    answer = subject.capture("cmake", "--version")
    if found := re.search(r"version (\d+(?:\.\d+)+)", answer.out):
        yield from judge(subject, "cmake", found[1], f"cmake {found[0]}", "--set 'conda.packages+=cmake{}'")
    else:
        yield failed("CMake does not run", answer, "hpctorch build --update")


def packages(subject: Subject) -> Iterator[Finding]:
    for name in ("numpy", "setuptools"):
        answer = subject.capture(subject.python, "-c", f"import {name}; print({name}.__version__)")
        if answer.ok:
            found = answer.out.strip()
            evidence = f"{subject.python} imports {name} {found}"
            yield from judge(subject, name, found, evidence, f"--set 'conda.packages+={name}{{}}'")
        else:
            yield failed(f"{name} cannot be imported", answer, "hpctorch build --update")
