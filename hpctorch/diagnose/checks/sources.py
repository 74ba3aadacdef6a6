"""Checks of what the checkout lacks, would download, or cannot do with these settings."""

import re
from collections.abc import Iterator
from pathlib import Path

from hpctorch import data
from hpctorch.data.rows import SourceRule
from hpctorch.diagnose.checks.subject import CheckContext, fault, ok
from hpctorch.finding import Finding
from hpctorch.plan.package_plan import PackagePlan
from hpctorch.system.files import read_text_or_empty

MAX_LISTED_SUBMODULES = 8


def check_settings(context: CheckContext) -> Iterator[Finding]:
    """Check for settings with which these sources are known to compile and then fail."""
    yield from _apply_rules(context, data.checks().settings, "no setting is known to compile and then fail")


def check_downloads(context: CheckContext) -> Iterator[Finding]:
    """Check that configure will not try to download anything."""
    yield from _apply_rules(context, data.checks().downloads, "configure needs no network")


def _apply_rules(context: CheckContext, rules: list[SourceRule], ok_summary: str) -> list[Finding]:
    """Return a fault for each rule that applies, or a single "ok" finding if none does."""
    problems = [fault(rule.summary, rule.evidence, rule.fix) for rule in rules if _rule_applies(context, rule)]
    if problems:
        return problems
    return [ok(ok_summary)]


def _rule_applies(context: CheckContext, rule: SourceRule) -> bool:
    """Tell whether all conditions of a rule are met. checks.yaml describes the conditions."""
    return (
        all(context.is_on(switch) for switch in rule.enabled)
        and not any(context.is_on(switch) for switch in rule.disabled)
        and all(re.search(pattern, context.read_source(name)) for name, pattern in rule.holds.items())
        and not any(re.search(pattern, context.read_source(name)) for name, pattern in rule.lacks.items())
        and not any(name in context.executor.env for name in rule.unset)
        and all(_is_empty(context.tree / folder) for folder in rule.empty)
        and (context.site.mpi.gpu_aware or not rule.gpu_aware)
    )


def _is_empty(folder: Path) -> bool:
    """Tell whether a folder is missing, or holds nothing but hidden files."""
    return not any(folder.glob("[!.]*"))


def check_submodules(context: CheckContext) -> Iterator[Finding]:
    """Check that no submodule which the build needs is empty."""
    required = _list_required_submodules(context)
    switch_by_folder = _find_feature_submodules(context)
    needed = dict.fromkeys([*required, *switch_by_folder])
    empty = [folder for folder in needed if _is_empty(folder)]
    if not empty:
        yield ok("every submodule that the build needs is there")
        return

    fix = _suggest_fetching_submodules(context.plan.first)
    if set(empty).isdisjoint(required):
        switch_offs = [f"--set torch.env.{switch_by_folder[folder]}=0" for folder in empty]
        fix += "; or do without: " + " ".join(switch_offs)
    names = [str(folder.relative_to(context.tree)) for folder in empty]
    evidence = ", ".join(names[:MAX_LISTED_SUBMODULES])
    if len(names) > MAX_LISTED_SUBMODULES:
        evidence += ", ..."
    yield fault(f"{len(empty)} submodule(s) are empty", evidence, fix)


def _list_required_submodules(context: CheckContext) -> list[Path]:
    """List the submodules that setup.py demands, whichever features are on."""
    required = []
    # Any value of USE_SYSTEM_LIBS turns off setup.py's demand for all top-level submodules.
    if not context.executor.env.get("USE_SYSTEM_LIBS"):
        required.extend(_read_gitmodules(context.tree))
    for name in data.checks().nested_submodules:
        required.extend(_read_gitmodules(context.tree / name))
    return required


def _read_gitmodules(repository: Path) -> list[Path]:
    """Return the folders of the submodules that a repository declares."""
    names = re.findall(r"^\s*path\s*=\s*(.+?)\s*$", read_text_or_empty(repository / ".gitmodules"), re.MULTILINE)
    return [repository / name for name in names]


def _find_feature_submodules(context: CheckContext) -> dict[Path, str]:
    """Map the folder of each submodule that an enabled feature needs to that feature's switch."""
    switch_by_folder = {}
    for switch, name in data.checks().submodules_by_feature.items():
        is_used = context.is_on(switch) and f"third_party/{name}" in context.read_source("cmake/Dependencies.cmake")
        system_switch = "USE_SYSTEM_" + switch.removeprefix("USE_")
        uses_system_copy = context.is_on(system_switch, "0") or context.is_on("USE_SYSTEM_LIBS", "0")
        if is_used and not uses_system_copy:
            switch_by_folder[context.tree / "third_party" / name] = switch
    return switch_by_folder


def _suggest_fetching_submodules(package: PackagePlan) -> str:
    if package.source.kind == "folder":
        return f"git -C '{package.source.location}' submodule update --init --recursive"
    return f"set {package.name}.source to a git URL, or to a release tarball that has the submodules"
