"""`hpctorch doctor`: what a Python's torch really loads, on this node or on several."""

from __future__ import annotations

import os
from dataclasses import replace

from hpctorch import data
from hpctorch.cluster import container
from hpctorch.diagnose.doctor import survey
from hpctorch.diagnose.doctor.bandwidth import Measurement, judge, measure
from hpctorch.diagnose.doctor.report import Report, examine
from hpctorch.errors import UsageError
from hpctorch.finding import FAULT, Finding
from hpctorch.site.model import Container
from hpctorch.slurm import client
from hpctorch.system import own_python
from hpctorch.system.executor import Executor
from hpctorch.workspace import standing


def doctor(
    python: str, image: str | None, nodes: int | None, fabric: str | None, timeout: float
) -> tuple[list[Report], list[Finding]]:
    """Each node's report, and all their findings."""
    command = [*([*_srun(nodes, 1), "--mpi=none", "--kill-on-bad-exit=0"] if nodes else ()), *_python(python, image)]
    reports = examine(
        lambda more: survey.take(
            Executor(own_python.outer_environment()).with_env(more), command, cwd=os.getcwd(), timeout=timeout
        ),
        fabric,
    )
    for report in () if image else reports:
        report.findings.extend(standing.of_python(report.survey, os.environ.get("HPCTORCH_BUILD", "")))
    findings = _merged(reports)
    if nodes and len(reports) < nodes:
        answered = f"only {', '.join(report.survey.host for report in reports)} answered"
        fix = "check that this Python starts on the other nodes"
        findings.append(Finding("nodes", FAULT, answered, reports[0].survey.complaints, fix))
    return reports, findings


def bandwidth(python: str, image: str | None, reports: list[Report]) -> tuple[list[Measurement], list[Finding]]:
    """With each backend that this torch has, on the nodes of these reports."""
    first, unwanted = (
        reports[0].survey,
        {*data.variables().per_task, "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    )
    env = {name: value for name, value in os.environ.items() if name not in unwanted and not name.startswith("MASTER_")}

    def with_backend(backend: str, tasks: int) -> Measurement:
        options = ["--whole", "--cpu-bind=none", "--kill-on-bad-exit", *([] if backend == "mpi" else ["--mpi=none"])]
        return measure(Executor(env), [*_srun(len(reports), tasks), *options], _python(python, image), backend)

    found = [with_backend(backend, 1) for backend in ["gloo", *(["mpi"] if first.torch["has_mpi"] else [])]]
    if gpus := min((node.gpus for each in found for node in each.nodes), default=0):
        found.append(with_backend("nccl", gpus))
    return found, [finding for each in found for finding in judge(each, first.machine["fabrics"], env)]


def _python(python: str, image: str | None) -> list[str]:
    return _inside(image, python) if image else [_found(python)]


def _found(python: str) -> str:
    if found := Executor().which(python) or (python == "python" and Executor().which("python3")):
        return os.path.abspath(found)
    raise UsageError(f"there is no {python}; name a Python with --python")


def _inside(image: str, python: str) -> list[str]:
    settings = Container(image)
    runtime = container.program(settings, Executor())
    enter = container.command(settings, runtime, image, (), container.visible_gpu(), isolated=False)
    either = ["/bin/sh", "-c", 'exec "$(command -v python || echo python3)" "$@"', "python"]
    return [*enter, *(either if python == "python" else [python])]


def _srun(nodes: int, tasks: int) -> list[str]:
    if not client.JobEnvironment().allocation:
        raise UsageError("--nodes works only inside an allocation, as in: salloc --nodes=2 hpctorch doctor --nodes 2")
    each = [f"--nodes={nodes}", f"--ntasks={nodes * tasks}", f"--ntasks-per-node={tasks}"]
    return ["srun", *each, "--overlap", "--export=ALL", *(["--overcommit"] if tasks > 1 else [])]


def _merged(reports: list[Report]) -> list[Finding]:
    """Each finding once, with its nodes unless it holds on all."""
    hosts: dict[Finding, list[str]] = {}
    for report in reports:
        for finding in report.findings:
            hosts.setdefault(finding, []).append(report.survey.host)
    return [
        each if len(on) == len(reports) else replace(each, name=f"{each.name} on {','.join(on)}")
        for each, on in hosts.items()
    ]
