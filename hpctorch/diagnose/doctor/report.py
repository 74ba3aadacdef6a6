"""A survey with its verdicts, and the differences between several nodes'."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from hpctorch.diagnose.doctor import fabric, loading, step
from hpctorch.diagnose.doctor.survey import Survey
from hpctorch.finding import Finding

Surveyor = Callable[[Mapping[str, str]], list[Survey]]


@dataclass(frozen=True)
class Report:
    survey: Survey
    advice: fabric.Advice
    findings: list[Finding]

    def rows(self) -> dict[str, str]:
        """What is loaded and present, as labelled text."""
        survey, machine = self.survey, self.survey.machine
        rows = {"python": survey.facts["python"]}
        if survey.torch:
            backend = (
                f"with MPI ({survey.torch['mpi_backend']}'s backend)" if survey.torch["has_mpi"] else "without MPI"
            )
            rows["torch"] = f"{survey.torch['version']}, {backend}\n{survey.torch['path']}"
        for role in dict.fromkeys(["nccl", "plugin", "libfabric", "mpi", *(each.role for each in survey.libraries)]):
            copies = []
            for each in survey.all(role):
                idle = "not loaded yet" if role == "libfabric" and survey.facts.get("libfabric_is_unused") else ""
                remarks = [each.version or "unknown version", each.details.get("gpu"), idle]
                copies.append(f"{', '.join(filter(None, remarks))}\n{each.path}\nwhy: {each.why}")
            rows[role] = "\n".join(copies) or "none"
        rows["fabric"] = ", ".join(machine["fabrics"]) or "none found"
        for label, key in (("instance", "instance"), ("efa installer", "installer"), ("efa driver", "driver")):
            if machine[key] or "efa" in machine["fabrics"]:
                rows[label] = machine[key] or "unknown"
        return rows


def examine(take: Surveyor, assumed_fabric: str | None = None) -> list[Report]:
    """`take` surveys with some more variables set. Naming a plugin changes what loads, and with that the advice."""
    reports = [_report(survey, assumed_fabric) for survey in take({})]
    named = {report.advice.set.get("NCCL_NET_PLUGIN", "") for report in reports}
    if len(named) > 1 or not (plugin := named.pop()):
        return reports
    later = [_report(survey, assumed_fabric) for survey in take({"NCCL_NET_PLUGIN": plugin})]
    for before, after in zip(reports, later):
        after.advice.set["NCCL_NET_PLUGIN"] = plugin
        after.findings.extend(finding for finding in before.advice.findings if "NCCL_NET_PLUGIN" in finding.fix)
    return later


def _report(survey: Survey, assumed_fabric: str | None) -> Report:
    if assumed_fabric:
        survey.machine["fabrics"] = [assumed_fabric]
    advice = fabric.advise(survey.machine["fabrics"], fabric.facts_of(survey), survey.variables)
    return Report(survey, advice, [*loading.judge(survey), *step.judge(survey), *advice.findings])


def differences(reports: Sequence[Report]) -> dict[str, dict[str, list[str]]]:
    """For each row or variable on which the nodes disagree, the nodes that have each value."""
    described = {
        report.survey.host: {**report.rows(), **{name: value for name, (value, _) in report.survey.variables.items()}}
        for report in reports
    }
    found: dict[str, dict[str, list[str]]] = {}
    for label in dict.fromkeys(label for rows in described.values() for label in rows):
        for host, rows in described.items():
            found.setdefault(label, {}).setdefault(rows.get(label, "none"), []).append(host)
    return {label: values for label, values in found.items() if len(values) > 1}
