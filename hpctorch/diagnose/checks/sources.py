"""What the checkout lacks, would download, or cannot do with these settings."""

import re
from collections.abc import Iterator
from pathlib import Path

from hpctorch import data
from hpctorch.data.rows import SourceRule
from hpctorch.diagnose.checks.subject import Subject, fault, ok
from hpctorch.finding import Finding
from hpctorch.plan.planner import PackagePlan
from hpctorch.system.files import text_of


def _is_empty(folder: Path) -> bool:
    return not any(folder.glob("[!.]*"))


def _applies(subject: Subject, row: SourceRule) -> bool:
    """checks.yaml describes the conditions."""
    return (
        all(subject.is_on(switch) for switch in row.enabled)
        and not any(subject.is_on(switch) for switch in row.disabled)
        and all(re.search(pattern, subject.source(name)) for name, pattern in row.holds.items())
        and not any(re.search(pattern, subject.source(name)) for name, pattern in row.lacks.items())
        and not any(name in subject.executor.env for name in row.unset)
        and all(_is_empty(subject.tree / folder) for folder in row.empty)
        and (subject.site.mpi.gpu_aware or not row.gpu_aware)
    )


def _rows(subject: Subject, rules: list[SourceRule], otherwise: str) -> Iterator[Finding]:
    rows = [row for row in rules if _applies(subject, row)]
    yield from [fault(row.summary, row.evidence, row.fix) for row in rows] or [ok(otherwise)]


def settings(subject: Subject) -> Iterator[Finding]:
    yield from _rows(subject, data.checks().settings, "no setting is known to compile and then fail")


def downloads(subject: Subject) -> Iterator[Finding]:
    yield from _rows(subject, data.checks().downloads, "configure needs no network")


def _declared(folder: Path) -> Iterator[Path]:
    for name in re.findall(r"^\s*path\s*=\s*(.+?)\s*$", text_of(folder / ".gitmodules"), re.MULTILINE):
        yield folder / name


def _fetch_advice(package: PackagePlan) -> str:
    if package.source.kind == "folder":
        return f"git -C '{package.source.location}' submodule update --init --recursive"
    return f"set {package.name}.source to a git URL, or to a release tarball that has the submodules"


def submodules(subject: Subject) -> Iterator[Finding]:
    torch, known = subject.plan.first, data.checks()
    # Any value of USE_SYSTEM_LIBS turns off setup.py's demand for all of them.
    demanded = [] if subject.executor.env.get("USE_SYSTEM_LIBS") else list(_declared(torch.tree))
    demanded += [inner for name in known.nested_submodules for inner in _declared(torch.tree / name)]
    switches = {}
    for switch, name in known.submodules_by_feature.items():
        is_used = subject.is_on(switch) and f"third_party/{name}" in subject.source("cmake/Dependencies.cmake")
        is_the_systems = any(subject.is_on(each, "0") for each in (f"USE_SYSTEM_{switch[4:]}", "USE_SYSTEM_LIBS"))
        if is_used and not is_the_systems:
            switches[torch.tree / "third_party" / name] = switch
    empty = [folder for folder in dict.fromkeys([*demanded, *switches]) if _is_empty(folder)]
    if not empty:
        yield ok("every submodule that the build needs is there")
        return
    fix = _fetch_advice(torch)
    if not set(empty) & set(demanded):
        fix += "; or do without: " + " ".join(f"--set torch.env.{switches[folder]}=0" for folder in empty)
    names = [str(folder.relative_to(torch.tree)) for folder in empty]
    yield fault(f"{len(empty)} submodule(s) are empty", ", ".join(names[:8]) + (", ..." if len(names) > 8 else ""), fix)
