"""The handler of `doctor`."""

import argparse
import sys
from dataclasses import asdict
from typing import Any

from hpctorch.cli.output import print_json, print_rows
from hpctorch.commands.doctor import examine_nodes, measure_bandwidth
from hpctorch.diagnose.doctor import survey
from hpctorch.diagnose.doctor.bandwidth import Measurement
from hpctorch.diagnose.doctor.report import Report, find_node_differences
from hpctorch.errors import HpctorchError, UsageError
from hpctorch.finding import Finding, select_concerns, select_faults

# `eval "$(...)"` loses the exit code, so this line ends the script that evaluates it. It leaves a terminal open.
STOP_SCRIPT = "case $- in *i*) false ;; *) exit 1 ;; esac"


def handle_doctor(arguments: argparse.Namespace) -> int:
    if arguments.nodes and arguments.export:
        raise UsageError("--nodes does not go with --export")
    if arguments.bandwidth and (arguments.nodes or 0) < 2:
        raise UsageError("--bandwidth needs --nodes 2 or more")
    timeout = survey.TIMEOUT if arguments.timeout is None else arguments.timeout
    try:
        reports, findings = examine_nodes(
            arguments.python, arguments.container, arguments.nodes, arguments.fabric, timeout
        )
    except HpctorchError:
        if arguments.export:
            print(STOP_SCRIPT)
        raise

    measurements: list[Measurement] = []
    if arguments.bandwidth and len(reports) > 1 and reports[0].survey.torch:
        measurements, bandwidth_findings = measure_bandwidth(arguments.python, arguments.container, reports)
        findings += bandwidth_findings

    if arguments.json and arguments.nodes:
        print_json(_serialize_comparison(reports, findings, measurements))
    elif arguments.json:
        print_json(_serialize_report(reports[0]))
    elif arguments.export:
        _print_exports(reports[0], findings)
    else:
        _print_text(reports, findings, measurements, compare_nodes=bool(arguments.nodes))
    return 1 if select_faults(findings) else 0


def _print_exports(report: Report, findings: list[Finding]) -> None:
    """Print shell lines for `eval`. They end the script if there is a fault that they do not fix."""
    for finding in select_concerns(findings):
        print(finding, file=sys.stderr)
    lines = list(report.advice.to_shell_commands())
    if any(fault.fix not in lines for fault in select_faults(findings)):
        lines.append(STOP_SCRIPT)
    print("\n".join(lines))


def _print_text(
    reports: list[Report], findings: list[Finding], measurements: list[Measurement], *, compare_nodes: bool
) -> None:
    if compare_nodes:
        print_rows(_format_differences(reports))
    else:
        print_rows(reports[0].rows())
    for measurement in measurements:
        if measurement.nodes:
            print()
            print_rows(_format_measurement(measurement))
    print()
    print("\n".join(map(str, findings)) or "no problem found")


def _format_differences(reports: list[Report]) -> dict[str, str]:
    """Return a row for each fact in which the nodes differ."""
    rows = {}
    for label, hosts_by_value in find_node_differences(reports).items():
        rows[label] = "\n".join(f"{','.join(hosts)}: {value}" for value, hosts in hosts_by_value.items())
    if not rows:
        return {"nodes": f"the {len(reports)} that answered load the same"}
    return rows


def _format_measurement(measurement: Measurement) -> dict[str, str]:
    """Return the rows that show one backend's bandwidth, next to the links of the slowest node."""
    links = min((node.links for node in measurement.nodes), key=sum)
    if links:
        gigabits = " + ".join(f"{link:g}" for link in links)
        link_rate = f"{gigabits} Gb/s, which is {sum(links) / 8:g} GB/s"
    else:
        link_rate = "unknown"
    seconds_by_size = measurement.times()
    table = [f"{'bytes':>11}{'time (us)':>12}{'busbw (GB/s)':>14}"]
    for size, seconds in seconds_by_size.items():
        table.append(f"{size:>11}{seconds * 1e6:>12.1f}{measurement.compute_bus_bandwidth(size):>14.2f}")
    latency = seconds_by_size[min(seconds_by_size)]
    return {
        measurement.backend: f"{measurement.nodes[0].ranks} ranks on {len(measurement.nodes)} nodes",
        "transport": measurement.transport,
        "link": link_rate,
        "latency": f"{latency * 1e6:.1f} us",
        "all-reduce": "\n".join(table),
    }


def _serialize_comparison(
    reports: list[Report], findings: list[Finding], measurements: list[Measurement]
) -> dict[str, Any]:
    content: dict[str, Any] = {
        "nodes": [_serialize_report(report) for report in reports],
        "differences": find_node_differences(reports),
        "findings": [finding.to_dict() for finding in findings],
    }
    if measurements:
        content["bandwidth"] = {}
        for measurement in measurements:
            if measurement.nodes:
                content["bandwidth"][measurement.backend] = _serialize_measurement(measurement)
    return content


def _serialize_report(report: Report) -> dict[str, Any]:
    return {
        "host": report.survey.host,
        "torch": report.survey.torch,
        "libraries": [asdict(library) for library in report.survey.libraries],
        "machine": report.survey.machine,
        "findings": [finding.to_dict() for finding in report.findings],
        "set": report.advice.set,
        "unset": report.advice.unset,
    }


def _serialize_measurement(measurement: Measurement) -> dict[str, Any]:
    sizes = []
    for size, seconds in measurement.times().items():
        sizes.append(
            {"bytes": size, "seconds": seconds, "bus_gigabytes_per_second": measurement.compute_bus_bandwidth(size)}
        )
    return {
        "ranks": measurement.nodes[0].ranks,
        "transport": measurement.transport,
        "link_gigabits": {node.host: node.links for node in measurement.nodes},
        "sizes": sizes,
    }
