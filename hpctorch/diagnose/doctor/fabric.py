"""Applies the rules of fabrics.yaml. A rule that rests on an unknown version gives "unknown", not a guess."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hpctorch import data
from hpctorch.data.rows import FabricRule
from hpctorch.diagnose.doctor.loading import is_plugin_usable
from hpctorch.diagnose.doctor.survey import Library, Survey
from hpctorch.finding import ADVICE, FAULT, NOTE, UNKNOWN, WARNING, Finding
from hpctorch.plan.versions import meets_specifier

FABRICS = ("efa", "slingshot", "infiniband")
VERSIONS = ("nccl", "plugin", "libfabric", "installer", "cuda")
IN_ENVIRONMENT = "the environment"


@dataclass
class Advice:
    """The findings of the rules, and the variables that should be set and unset."""

    findings: list[Finding] = field(default_factory=list)
    set: dict[str, str] = field(default_factory=dict)
    unset: list[str] = field(default_factory=list)

    def to_shell_commands(self) -> list[str]:
        """Return the shell commands that follow this advice."""
        unsets = [f"unset {name}" for name in self.unset]
        return unsets + _format_exports(self.set)


def _format_exports(variables: Mapping[str, str]) -> list[str]:
    return [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]


def gather_facts(survey: Survey) -> dict[str, Any]:
    """Gather the facts that the rules' conditions can ask about. None means unknown, and False means absent."""
    nccl = survey.first("nccl")
    libfabric = survey.first("libfabric")
    plugin = survey.first("plugin")
    ofi_plugin = None
    if plugin and plugin.details["is_ofi"]:
        ofi_plugin = plugin
    only_named_ofi = bool(survey.facts.get("has_named_ofi")) and not ofi_plugin
    # A plugin that has not been loaded yet may bring another libfabric than the one found without it.
    may_load_later = only_named_ofi or not survey.facts.get("is_complete")
    return {
        "nccl": _get_version_fact(nccl),
        "cuda": _get_version_fact(survey.first("cuda")),
        "plugin": _get_version_fact(ofi_plugin, may_load_later),
        "libfabric": _get_version_fact(libfabric, may_load_later),
        "installer": _parse_release(survey.machine["installer"]),
        "instance": survey.machine["instance"] or None,
        "interface": "\n".join(survey.machine["interfaces"]),
        "sync_memops": bool(libfabric and libfabric.details["sync_memops"]),
        "aws_build": bool(ofi_plugin and ofi_plugin.details["aws_build"]),
        "static_nccl": survey.has_static_nccl,
        "rocm": bool(survey.torch.get("is_rocm")),
        "only_named_ofi": only_named_ofi,
        "usable_ofi": bool(ofi_plugin and nccl and is_plugin_usable(ofi_plugin, nccl.version)),
    }


def _get_version_fact(library: Library | None, may_load_later: bool = False) -> str | bool | None:
    """Return a library's release, None if that is unknown, or False if the library is known to be absent."""
    if library:
        return _parse_release(library.version)
    if may_load_later:
        return None
    return False


def _parse_release(version: str) -> str | None:
    """Return the leading number of a version, such as 1.22.0 of 1.22.0amzn4.0. A build from git has none."""
    match = re.match(r"\d+(\.\d+)+", version)
    if not match:
        return None
    return match[0]


def advise(fabrics: Sequence[str], facts: Mapping[str, Any], variables: Mapping[str, tuple[str, str]]) -> Advice:
    """Apply the rules of these fabrics. `variables` has each variable's value, and the place where it is set."""
    rules = []
    for fabric in fabrics:
        rules.extend(data.fabrics().rules[fabric])

    advice = Advice()
    undecided: dict[str, list[str]] = {}  # for each unknown fact, the topics that depend on it
    for rule in rules:
        topics = _list_topics(rule, variables, advice)
        applies, unknown_facts = _evaluate_alternatives(rule.when or [{}], facts)
        if applies and topics:
            _apply_rule(rule, topics, variables, advice)
        if not rule.optional:
            for fact in sorted(unknown_facts):
                undecided.setdefault(fact, []).extend(topics)

    for fact, topics in undecided.items():
        if topics:
            advice.findings.append(_report_unknown_fact(fact, topics))
    return advice


def _report_unknown_fact(fact: str, topics: list[str]) -> Finding:
    description = "instance type" if fact == "instance" else f"{fact} version"
    distinct_topics = ", ".join(dict.fromkeys(topics))
    return Finding(fact, UNKNOWN, f"the {description} is unknown, so there is no advice on: {distinct_topics}")


def _evaluate_alternatives(
    alternatives: Iterable[Mapping[str, Any]], facts: Mapping[str, Any]
) -> tuple[bool, set[str]]:
    """Return whether all conditions of some alternative hold and, if not, the unknown facts that could change that."""
    unknown_facts: set[str] = set()
    for conditions in alternatives:
        results = {name: _evaluate_condition(name, wanted, facts) for name, wanted in conditions.items()}
        if all(results.values()):
            return True, set()
        if False not in results.values():
            unknown_facts.update(name for name, result in results.items() if result is None)
    return False, unknown_facts


def _evaluate_condition(name: str, wanted: str | bool, facts: Mapping[str, Any]) -> bool | None:
    """Test a fact against a boolean, a range of versions or a regular expression. Return None if it is unknown."""
    value = facts[name]
    if value is None:
        return None
    if isinstance(wanted, bool):
        return bool(value == wanted)
    if not value:
        return False
    if name in VERSIONS:
        return meets_specifier(value, wanted)
    return re.search(wanted, value, re.MULTILINE) is not None


def _list_topics(rule: FabricRule, variables: Mapping[str, tuple[str, str]], advice: Advice) -> list[str]:
    """List what a rule would advise on: the variables that it would set or remove, or else a label for its problem."""
    if rule.set:
        return [name for name in rule.set if name not in variables and name not in advice.set]
    if rule.problem:
        return ["known bad combinations"]
    names = []
    for name, (value, _) in variables.items():
        if re.fullmatch(rule.remove, name, re.ASCII) and re.fullmatch(rule.value, value, re.IGNORECASE | re.DOTALL):
            names.append(name)
    return names


def _apply_rule(rule: FabricRule, names: list[str], variables: Mapping[str, tuple[str, str]], advice: Advice) -> None:
    """Add a rule's findings, and its changes to the named variables, to the advice."""
    source = data.fabrics().sources[rule.source]
    if rule.problem:
        advice.findings.append(Finding(rule.id, WARNING, rule.problem, source, "upgrade the part that is named"))
    elif rule.set:
        wanted = {name: rule.set[name] for name in names}
        fix = "; ".join(_format_exports(wanted))
        if rule.optional:
            advice.findings.append(Finding(rule.id, NOTE, f"optional: {rule.why}", source, fix))
        else:
            advice.findings.append(Finding(rule.id, ADVICE, rule.why, source, fix))
            advice.set.update(wanted)
    else:
        level = FAULT if rule.aborts else WARNING
        for name in names:
            value, place = variables[name]
            evidence = f"{name}={value} in {place}\n{source}"
            fix = rule.fix or _suggest_removal(name, place)
            advice.findings.append(Finding(rule.id, level, f"{name}: {rule.why}", evidence, fix))
            if rule.aborts and place == IN_ENVIRONMENT:
                advice.unset.append(name)


def _suggest_removal(variable: str, place: str) -> str:
    if place == IN_ENVIRONMENT:
        return f"unset {variable}"
    return f"remove {variable} from {place}"
