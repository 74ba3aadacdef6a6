"""Joins each node's survey with its findings and advice, and compares the nodes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from hpctorch.diagnose.doctor import fabric, loading, step
from hpctorch.diagnose.doctor.survey import Library, Survey
from hpctorch.finding import Finding

# Surveys every node, with the given variables added to the environment.
Surveyor = Callable[[Mapping[str, str]], list[Survey]]

ALWAYS_LISTED_ROLES = ("nccl", "plugin", "libfabric", "mpi")
EFA_KEY_BY_LABEL = {"instance": "instance", "efa installer": "installer", "efa driver": "driver"}


@dataclass(frozen=True)
class Report:
    survey: Survey
    advice: fabric.Advice
    findings: list[Finding]

    def rows(self) -> dict[str, str]:
        """Describe the loaded libraries and the node's network, as a text for each label."""
        survey = self.survey
        rows = {"python": survey.facts["python"]}
        if survey.torch:
            rows["torch"] = _describe_torch(survey)

        loaded_roles = [library.role for library in survey.libraries]
        for role in dict.fromkeys([*ALWAYS_LISTED_ROLES, *loaded_roles]):
            copies = [_describe_library(survey, library) for library in survey.all(role)]
            rows[role] = "\n".join(copies) or "none"

        machine = survey.machine
        rows["fabric"] = ", ".join(machine["fabrics"]) or "none found"
        for label, key in EFA_KEY_BY_LABEL.items():
            if machine[key] or "efa" in machine["fabrics"]:
                rows[label] = machine[key] or "unknown"
        return rows


def _describe_torch(survey: Survey) -> str:
    torch = survey.torch
    backend = "without MPI"
    if torch["has_mpi"]:
        backend = f"with MPI ({torch['mpi_backend']}'s backend)"
    return f"{torch['version']}, {backend}\n{torch['path']}"


def _describe_library(survey: Survey, library: Library) -> str:
    remarks = [library.version or "unknown version"]
    if library.details.get("gpu"):
        remarks.append(library.details["gpu"])
    if library.role == "libfabric" and survey.facts.get("libfabric_is_unused"):
        remarks.append("not loaded yet")
    return f"{', '.join(remarks)}\n{library.path}\nwhy: {library.why}"


def make_reports(take_surveys: Surveyor, assumed_fabric: str | None = None) -> list[Report]:
    """Survey the nodes, and return a report for each node.

    If the advice for all nodes names the same NCCL plugin, they are surveyed again with that plugin.
    Naming a plugin changes which libraries load, and so it changes the advice.
    """
    reports = [_make_report(survey, assumed_fabric) for survey in take_surveys({})]
    advised_plugins = {report.advice.set.get("NCCL_NET_PLUGIN", "") for report in reports}
    if len(advised_plugins) > 1:
        return reports
    plugin = advised_plugins.pop()
    if not plugin:
        return reports

    reports_with_plugin = [_make_report(survey, assumed_fabric) for survey in take_surveys({"NCCL_NET_PLUGIN": plugin})]
    for before, after in zip(reports, reports_with_plugin):
        after.advice.set["NCCL_NET_PLUGIN"] = plugin
        after.findings.extend(finding for finding in before.advice.findings if "NCCL_NET_PLUGIN" in finding.fix)
    return reports_with_plugin


def _make_report(survey: Survey, assumed_fabric: str | None) -> Report:
    if assumed_fabric:
        survey.machine["fabrics"] = [assumed_fabric]
    advice = fabric.advise(survey.machine["fabrics"], fabric.gather_facts(survey), survey.variables)
    findings = [*loading.check_libraries(survey), *step.check_job_step(survey), *advice.findings]
    return Report(survey, advice, findings)


def find_node_differences(reports: Sequence[Report]) -> dict[str, dict[str, list[str]]]:
    """Find the rows and variables on which the nodes disagree, and list the nodes that have each value."""
    rows_by_host = {}
    for report in reports:
        rows = report.rows()
        for name, (value, _) in report.survey.variables.items():
            rows[name] = value
        rows_by_host[report.survey.host] = rows

    labels: list[str] = []
    for rows in rows_by_host.values():
        labels.extend(rows)

    disagreements = {}
    for label in dict.fromkeys(labels):
        hosts_by_value: dict[str, list[str]] = {}
        for host, rows in rows_by_host.items():
            hosts_by_value.setdefault(rows.get(label, "none"), []).append(host)
        if len(hosts_by_value) > 1:
            disagreements[label] = hosts_by_value
    return disagreements
