"""doctor."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from hpctorch.cli import options
from hpctorch.diagnose.doctor import fabric, survey
from hpctorch.diagnose.doctor.report import Report, differences, examine
from hpctorch.diagnose.finding import FAULT, Finding, concerns, faults
from hpctorch.errors import UsageError
from hpctorch.host import container
from hpctorch.host.executor import Executor
from hpctorch.site.model import Container
from hpctorch.workspace import standing


def register(commands: Any) -> None:
    parser = options.add_command(commands, "doctor", handle_doctor, reports=True)
    parser.add_argument("--python", metavar="PATH", default="python", help="default: the one on PATH")
    parser.add_argument("--container", metavar="IMAGE", help="look inside this Apptainer image")
    parser.add_argument("--export", action="store_true", help="print only shell lines, for eval in a job script")
    parser.add_argument("--nodes", metavar="N", type=int, help="in an allocation, show where N nodes differ")
    parser.add_argument("--fabric", choices=fabric.FABRICS, help="advise as if this node had it")
    parser.add_argument(
        "--timeout", metavar="SECONDS", type=float, default=survey.TIMEOUT, help="when an import counts as hung"
    )


def _command(arguments: argparse.Namespace) -> list[str]:
    python = arguments.python
    if arguments.container:
        image = Container(arguments.container)
        gpu = next((kind for kind, device in container.GPU_DEVICES.items() if os.path.exists(device)), "")
        command = container.command(image, container.program(image, Executor()), image.image, (), gpu, isolated=False)
        either = ["/bin/sh", "-c", 'exec "$(command -v python || echo python3)" "$@"', "python"]
        command += either if python == "python" else [python]
    elif found := Executor().which(python) or (python == "python" and Executor().which("python3")):
        command = [os.path.abspath(found)]
    else:
        raise UsageError(f"there is no {python}; name a Python with --python")
    if arguments.nodes is None:
        return command
    if arguments.export or arguments.nodes < 1 or "SLURM_JOB_ID" not in os.environ:
        raise UsageError("--nodes takes a number of nodes of the present allocation, and does not go with --export")
    each = [f"--nodes={arguments.nodes}", f"--ntasks={arguments.nodes}", "--ntasks-per-node=1"]
    return ["srun", *each, "--overlap", "--export=ALL", "--mpi=none", "--kill-on-bad-exit=0", *command]


def handle_doctor(arguments: argparse.Namespace) -> int:
    """Show what a torch really loads, and which variables its network needs."""
    command = _command(arguments)

    def take(variables: Mapping[str, str]) -> list[survey.Survey]:
        return survey.take(Executor().with_env(variables), command, cwd=os.getcwd(), timeout=arguments.timeout)

    reports = examine(take, arguments.fabric)
    for report in reports if not arguments.container else ():
        report.findings.extend(standing.of_python(report.survey, os.environ.get("HPCTORCH_BUILD", "")))
    findings = _merged(reports)
    if arguments.nodes and len(reports) < arguments.nodes:
        answered = f"only {', '.join(report.survey.host for report in reports)} answered"
        findings.append(
            Finding("nodes", FAULT, answered, reports[0].survey.complaints, "check that Python on the others")
        )
    if arguments.json:
        described = [_as_data(report) for report in reports]
        options.print_json(
            {"nodes": described, "differences": differences(reports), "findings": list(map(asdict, findings))}
            if arguments.nodes
            else described[0]
        )
    elif arguments.export:
        for finding in concerns(findings):
            print(finding, file=sys.stderr)
        print(*reports[0].advice.as_shell(), sep="\n")
    else:
        _print_rows(_differing_rows(reports) if arguments.nodes else reports[0].rows())
        print("\n" + ("\n".join(map(str, findings)) or "no problem found"))
    return 1 if faults(findings) else 0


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


def _differing_rows(reports: list[Report]) -> dict[str, str]:
    rows = {
        label: "\n".join(f"{','.join(hosts)}: {value}" for value, hosts in values.items())
        for label, values in differences(reports).items()
    }
    return rows or {"nodes": f"the {len(reports)} that answered load the same"}


def _print_rows(rows: Mapping[str, str]) -> None:
    width = max(12, *(len(label) + 2 for label in rows))
    for label, text in rows.items():
        print(f"{label:<{width}}" + text.replace("\n", "\n" + " " * width))


def _as_data(report: Report) -> dict[str, Any]:
    return {
        "host": report.survey.host,
        "torch": report.survey.torch,
        "libraries": [asdict(library) for library in report.survey.libraries],
        "machine": report.survey.machine,
        "findings": [asdict(finding) for finding in report.findings],
        "set": report.advice.set,
        "unset": report.advice.unset,
    }
