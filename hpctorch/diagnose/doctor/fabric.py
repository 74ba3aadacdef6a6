"""Applies the rules of fabrics.yaml. A rule that rests on an unknown version gives "unknown", not a guess."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hpctorch import data
from hpctorch.data.rows import FabricRule
from hpctorch.diagnose.doctor.loading import is_usable
from hpctorch.diagnose.doctor.survey import Survey
from hpctorch.finding import ADVICE, FAULT, NOTE, UNKNOWN, WARNING, Finding
from hpctorch.plan.versions import within

FABRICS = ("efa", "slingshot", "infiniband")
VERSIONS = ("nccl", "plugin", "libfabric", "installer", "cuda")
IN_ENVIRONMENT = "the environment"


@dataclass
class Advice:
    findings: list[Finding] = field(default_factory=list)
    set: dict[str, str] = field(default_factory=dict)
    unset: list[str] = field(default_factory=list)

    def as_shell(self) -> list[str]:
        exports = [f"export {name}={shlex.quote(value)}" for name, value in self.set.items()]
        return [*(f"unset {name}" for name in self.unset), *exports]


def facts_of(survey: Survey) -> dict[str, Any]:
    """What conditions can ask. None is unknown, and False is absent."""
    nccl, plugin, libfabric, cuda = (survey.first(role) for role in ("nccl", "plugin", "libfabric", "cuda"))
    ofi = plugin if plugin and plugin.details["is_ofi"] else None
    only_named_ofi = bool(survey.facts.get("has_named_ofi")) and not ofi
    # The plugin may bring another libfabric than the one found without it.
    is_pending = only_named_ofi or not survey.facts.get("is_complete")
    return {
        **{name: _number(each.version) if each else False for name, each in (("nccl", nccl), ("cuda", cuda))},
        "plugin": _number(ofi.version) if ofi else None if is_pending else False,
        "libfabric": _number(libfabric.version) if libfabric else None if is_pending else False,
        "installer": _number(survey.machine["installer"]),
        "instance": survey.machine["instance"] or None,
        "interface": "\n".join(survey.machine["interfaces"]),
        "sync_memops": bool(libfabric and libfabric.details["sync_memops"]),
        "aws_build": bool(ofi and ofi.details["aws_build"]),
        "static_nccl": survey.has_static_nccl,
        "rocm": bool(survey.torch.get("is_rocm")),
        "only_named_ofi": only_named_ofi,
        "usable_ofi": bool(ofi and nccl and is_usable(ofi, nccl.version)),
    }


def _number(version: str) -> str | None:
    """1.22.0 of 1.22.0amzn4.0. A build from git has no number."""
    found = re.match(r"\d+(\.\d+)+", version)
    return found[0] if found else None


def _holds(name: str, wanted: Any, facts: Mapping[str, Any]) -> bool | None:
    found = facts[name]
    if found is None or isinstance(wanted, bool):
        return None if found is None else found == wanted
    return bool(found) and (within(found, wanted) if name in VERSIONS else bool(re.search(wanted, found, re.MULTILINE)))


def _verdict(alternatives: Iterable[Mapping[str, Any]], facts: Mapping[str, Any]) -> tuple[bool, set[str]]:
    """Whether the rule applies and, if not, the unknown facts that could still make it."""
    open_questions: set[str] = set()
    for conditions in alternatives:
        results = {name: _holds(name, wanted, facts) for name, wanted in conditions.items()}
        if all(results.values()):
            return True, set()
        if False not in results.values():
            open_questions |= {name for name, result in results.items() if result is None}
    return False, open_questions


def advise(fabrics: Sequence[str], facts: Mapping[str, Any], variables: Mapping[str, tuple[str, str]]) -> Advice:
    advice = Advice()
    undecided: dict[str, list[str]] = {}
    for rule in (rule for fabric in fabrics for rule in data.fabrics().rules[fabric]):
        names = _concerned(rule, variables, advice)
        applies, unknown = _verdict(rule.when or [{}], facts)
        if applies and names:
            _apply(rule, names, variables, advice)
        for fact in sorted(unknown) if not rule.optional else ():
            undecided.setdefault(fact, []).extend(names)
    for fact, names in undecided.items():
        if names:
            what = "instance type" if fact == "instance" else f"{fact} version"
            summary = f"the {what} is unknown, so there is no advice on: {', '.join(dict.fromkeys(names))}"
            advice.findings.append(Finding(fact, UNKNOWN, summary))
    return advice


def _concerned(rule: FabricRule, variables: Mapping[str, tuple[str, str]], advice: Advice) -> list[str]:
    if rule.set:
        return [name for name in rule.set if name not in variables and name not in advice.set]
    if rule.problem:
        return ["known bad combinations"]
    named = {name: value for name, (value, _) in variables.items() if re.fullmatch(rule.remove, name, re.ASCII)}
    return [name for name, value in named.items() if re.fullmatch(rule.value, value, re.IGNORECASE | re.DOTALL)]


def _apply(rule: FabricRule, names: list[str], variables: Mapping[str, tuple[str, str]], advice: Advice) -> None:
    source = data.fabrics().sources[rule.source]
    if rule.problem:
        advice.findings.append(Finding(rule.id, WARNING, rule.problem, source, "upgrade the part that is named"))
    elif rule.set:
        wanted = Advice(set={name: rule.set[name] for name in names})
        level, prefix = (NOTE, "optional: ") if rule.optional else (ADVICE, "")
        advice.findings.append(Finding(rule.id, level, prefix + rule.why, source, "; ".join(wanted.as_shell())))
        advice.set.update({} if rule.optional else wanted.set)
    else:
        for name in names:
            value, place = variables[name]
            fix = rule.fix or (f"unset {name}" if place == IN_ENVIRONMENT else f"remove {name} from {place}")
            level, evidence = FAULT if rule.aborts else WARNING, f"{name}={value} in {place}\n{source}"
            advice.findings.append(Finding(rule.id, level, f"{name}: {rule.why}", evidence, fix))
            if rule.aborts and place == IN_ENVIRONMENT:
                advice.unset.append(name)
