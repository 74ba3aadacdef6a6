"""What the checkout lacks, would download, or cannot do with these settings."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hpctorch.data import table
from hpctorch.diagnose.checks.subject import Subject, fault, ok
from hpctorch.diagnose.finding import Finding
from hpctorch.host.checkout import text_of
from hpctorch.plan.build import PackagePlan


def _is_empty(folder: Path) -> bool:
    return not any(folder.glob("[!.]*"))


def _applies(subject: Subject, row: Mapping[str, Any]) -> bool:
    """checks.yaml describes the conditions."""
    return (
        all(subject.is_on(switch) for switch in row.get("enabled", ()))
        and not any(subject.is_on(switch, row.get("default", "1")) for switch in row.get("disabled", ()))
        and all(re.search(pattern, subject.source(name)) for name, pattern in row.get("holds", {}).items())
        and not any(re.search(pattern, subject.source(name)) for name, pattern in row.get("lacks", {}).items())
        and not any(name in subject.executor.env for name in row.get("unset", ()))
        and all(_is_empty(subject.tree / folder) for folder in row.get("empty", ()))
        and (subject.site.mpi.gpu_aware or not row.get("gpu_aware"))
    )


def _rows(subject: Subject, name: str, otherwise: str) -> Iterator[Finding]:
    rows = [row for row in table("checks")[name] if _applies(subject, row)]
    yield from [fault(row["summary"], row["evidence"], row["fix"]) for row in rows] or [ok(otherwise)]


def settings(subject: Subject) -> Iterator[Finding]:
    yield from _rows(subject, "settings", "none that is known to compile and then fail")


def downloads(subject: Subject) -> Iterator[Finding]:
    yield from _rows(subject, "downloads", "configure needs no network")


def _declared(folder: Path) -> Iterator[Path]:
    for name in re.findall(r"^\s*path\s*=\s*(.+?)\s*$", text_of(folder / ".gitmodules"), re.MULTILINE):
        yield folder / name


def _fetch_advice(package: PackagePlan) -> str:
    if package.source.kind == "folder":
        return f"git -C '{package.source.location}' submodule update --init --recursive"
    return f"set {package.name}.source to a git URL, or to a release tarball that has the submodules"


def submodules(subject: Subject) -> Iterator[Finding]:
    torch, known = subject.plan.torch, table("checks")["submodules"]
    # Any value of USE_SYSTEM_LIBS turns off setup.py's demand for all of them.
    demanded = [] if subject.executor.env.get("USE_SYSTEM_LIBS") else list(_declared(torch.tree))
    demanded += [inner for name in known["nested"] for inner in _declared(torch.tree / name)]
    switches = {}
    for switch, name in known["by_feature"].items():
        is_used = subject.is_on(switch) and f"third_party/{name}" in subject.source("cmake/Dependencies.cmake")
        if (
            is_used
            and not subject.is_on(switch.replace("USE_", "USE_SYSTEM_"), "0")
            and not subject.is_on("USE_SYSTEM_LIBS", "0")
        ):
            switches[torch.tree / "third_party" / name] = switch
    empty = [folder for folder in dict.fromkeys([*demanded, *switches]) if _is_empty(folder)]
    if not empty:
        yield ok("none that the build needs is empty")
        return
    fix = _fetch_advice(torch)
    if not set(empty) & set(demanded):
        fix += "; or do without: " + " ".join(f"--set torch.env.{switches[folder]}=0" for folder in empty)
    names = [str(folder.relative_to(torch.tree)) for folder in empty]
    yield fault(f"{len(empty)} submodule(s) are empty", ", ".join(names[:8]) + (", ..." if len(names) > 8 else ""), fix)
