"""`hpctorch doctor`: find out what a Python's torch really loads, on this node or on several."""

from __future__ import annotations

import os
from dataclasses import replace

from hpctorch import data
from hpctorch.cluster import container
from hpctorch.diagnose.doctor import survey
from hpctorch.diagnose.doctor.bandwidth import Measurement, judge_bandwidth, measure_all_reduce
from hpctorch.diagnose.doctor.report import Report, make_reports
from hpctorch.errors import UsageError
from hpctorch.finding import FAULT, Finding
from hpctorch.site.settings import Container
from hpctorch.slurm import client
from hpctorch.system import own_python
from hpctorch.system.executor import Executor
from hpctorch.workspace import standing

TORCH_RANK_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")


def examine_nodes(
    python: str, image: str | None, nodes: int | None, fabric: str | None, timeout: float
) -> tuple[list[Report], list[Finding]]:
    """Examine torch on this node, or on `nodes` nodes. Return each node's report, and the findings of them all."""
    command = []
    if nodes:
        command += [*_make_srun_command(nodes, 1), "--mpi=none", "--kill-on-bad-exit=0"]
    command += _make_python_command(python, image)

    executor = Executor(own_python.restore_job_environment())
    reports = make_reports(
        lambda variables: survey.run_survey(executor.with_env(variables), command, cwd=os.getcwd(), timeout=timeout),
        fabric,
    )
    if not image:
        for report in reports:
            report.findings.extend(standing.check_build_of_python(report.survey, os.environ.get("HPCTORCH_BUILD", "")))

    findings = _merge_findings(reports)
    if nodes and len(reports) < nodes:
        hosts = ", ".join(report.survey.host for report in reports)
        fix = "check that this Python starts on the other nodes"
        findings.append(Finding("nodes", FAULT, f"only {hosts} answered", reports[0].survey.complaints, fix))
    return reports, findings


def measure_bandwidth(python: str, image: str | None, reports: list[Report]) -> tuple[list[Measurement], list[Finding]]:
    """Time all-reduce on the nodes of these reports, with each backend that this torch has."""
    first_survey = reports[0].survey
    env = _copy_environment_without_ranks()

    def measure_backend(backend: str, tasks_per_node: int) -> Measurement:
        srun = _make_srun_command(len(reports), tasks_per_node)
        srun += ["--whole", "--cpu-bind=none", "--kill-on-bad-exit"]
        if backend != "mpi":
            srun.append("--mpi=none")
        return measure_all_reduce(Executor(env), srun, _make_python_command(python, image), backend)

    measurements = [measure_backend("gloo", 1)]
    if first_survey.torch["has_mpi"]:
        measurements.append(measure_backend("mpi", 1))

    gpu_counts = []
    for measurement in measurements:
        gpu_counts += [node.gpus for node in measurement.nodes]
    gpus_per_node = min(gpu_counts, default=0)
    if gpus_per_node:
        measurements.append(measure_backend("nccl", gpus_per_node))

    findings: list[Finding] = []
    for measurement in measurements:
        findings += judge_bandwidth(measurement, first_survey.machine["fabrics"], env)
    return measurements, findings


def _copy_environment_without_ranks() -> dict[str, str]:
    """Copy this process's variables, except those that describe the task or the ranks of a surrounding job."""
    unwanted = {*data.variables().per_task, *TORCH_RANK_VARIABLES}
    env = {}
    for name, value in os.environ.items():
        if name not in unwanted and not name.startswith("MASTER_"):
            env[name] = value
    return env


def _make_python_command(python: str, image: str | None) -> list[str]:
    """Return the words that start this Python, in the image if there is one. `python` falls back on `python3`."""
    if not image:
        return [_find_python(python)]
    settings = Container(image)
    runtime = container.find_container_runtime(settings, Executor())
    enter = container.make_container_prefix(settings, runtime, image, (), container.detect_gpu_kind(), isolated=False)
    if python == "python":
        return [*enter, "/bin/sh", "-c", 'exec "$(command -v python || echo python3)" "$@"', "python"]
    return [*enter, python]


def _find_python(python: str) -> str:
    path = Executor().which(python)
    if not path and python == "python":
        path = Executor().which("python3")
    if not path:
        raise UsageError(f"there is no {python}; name a Python with --python")
    return os.path.abspath(path)


def _make_srun_command(nodes: int, tasks_per_node: int) -> list[str]:
    if not client.JobEnvironment().allocation:
        raise UsageError("--nodes works only inside an allocation, as in: salloc --nodes=2 hpctorch doctor --nodes 2")
    command = [
        "srun",
        f"--nodes={nodes}",
        f"--ntasks={nodes * tasks_per_node}",
        f"--ntasks-per-node={tasks_per_node}",
        "--overlap",
        "--export=ALL",
    ]
    if tasks_per_node > 1:
        command.append("--overcommit")
    return command


def _merge_findings(reports: list[Report]) -> list[Finding]:
    """List each finding once, and add the hosts to the name of a finding that does not hold on all of them."""
    hosts_by_finding: dict[Finding, list[str]] = {}
    for report in reports:
        for finding in report.findings:
            hosts_by_finding.setdefault(finding, []).append(report.survey.host)
    merged = []
    for finding, hosts in hosts_by_finding.items():
        if len(hosts) == len(reports):
            merged.append(finding)
        else:
            merged.append(replace(finding, name=f"{finding.name} on {','.join(hosts)}"))
    return merged
