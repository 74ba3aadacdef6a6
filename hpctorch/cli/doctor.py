"""doctor."""

import argparse
import sys
from dataclasses import asdict
from typing import Any

from hpctorch.cli import display, options
from hpctorch.commands.doctor import bandwidth, doctor
from hpctorch.diagnose.doctor import fabric, survey
from hpctorch.diagnose.doctor.bandwidth import Measurement
from hpctorch.diagnose.doctor.report import Report, differences
from hpctorch.errors import HpctorchError, UsageError
from hpctorch.finding import concerns, faults

# `eval "$(...)"` loses the exit code, so the lines themselves end a script. They leave a terminal open.
STOP = "case $- in *i*) false ;; *) exit 1 ;; esac"


def register(commands: Any) -> None:
    parser = options.add_command(commands, "doctor", handle_doctor, reports=True)
    parser.add_argument("--python", metavar="PATH", default="python", help="default: the one on PATH")
    parser.add_argument("--container", metavar="IMAGE", help="look inside this Apptainer image")
    parser.add_argument("--export", action="store_true", help="print only shell lines, for eval in a job script")
    parser.add_argument("--nodes", metavar="N", type=options.whole_number(1), help="compare N nodes of an allocation")
    parser.add_argument("--bandwidth", action="store_true", help="with --nodes: time all-reduce across them")
    parser.add_argument("--fabric", choices=fabric.FABRICS, help="advise as if this node had that network")
    parser.add_argument("--timeout", metavar="SECONDS", type=float, default=survey.TIMEOUT, help="for `import torch`")


def handle_doctor(arguments: argparse.Namespace) -> int:
    """Show what a torch really loads, and which variables its network needs."""
    if arguments.nodes and arguments.export:
        raise UsageError("--nodes does not go with --export")
    if arguments.bandwidth and (arguments.nodes or 0) < 2:
        raise UsageError("--bandwidth needs --nodes 2 or more")
    try:
        reports, findings = doctor(
            arguments.python, arguments.container, arguments.nodes, arguments.fabric, arguments.timeout
        )
    except HpctorchError:
        if arguments.export:
            print(STOP)
        raise
    measured: list[Measurement] = []
    if arguments.bandwidth and len(reports) > 1 and reports[0].survey.torch:
        measured, more = bandwidth(arguments.python, arguments.container, reports)
        findings += more
    if arguments.json:
        described = [_as_data(report) for report in reports]
        together = {"nodes": described, "differences": differences(reports), "findings": list(map(asdict, findings))}
        together |= {"bandwidth": {each.backend: _figures(each) for each in measured if each.nodes}} if measured else {}
        options.print_json(together if arguments.nodes else described[0])
    elif arguments.export:
        for finding in concerns(findings):
            print(finding, file=sys.stderr)
        lines = reports[0].advice.as_shell()
        print(*lines, *([STOP] if any(fault.fix not in lines for fault in faults(findings)) else []), sep="\n")
    else:
        display.print_rows(_differing_rows(reports) if arguments.nodes else reports[0].rows())
        for each in (each for each in measured if each.nodes):
            print()
            display.print_rows(_bandwidth_rows(each))
        print("\n" + ("\n".join(map(str, findings)) or "no problem found"))
    return 1 if faults(findings) else 0


def _figures(found: Measurement) -> dict[str, Any]:
    sizes = [
        {"bytes": size, "seconds": seconds, "bus_gigabytes_per_second": found.bus_bandwidth(size)}
        for size, seconds in found.times().items()
    ]
    links = {node.host: node.links for node in found.nodes}
    return {"ranks": found.nodes[0].ranks, "transport": found.transport, "link_gigabits": links, "sizes": sizes}


def _bandwidth_rows(found: Measurement) -> dict[str, str]:
    links = min((node.links for node in found.nodes), key=sum)
    rate = f"{' + '.join(f'{each:g}' for each in links)} Gb/s, which is {sum(links) / 8:g} GB/s" if links else "unknown"
    table = [f"{'bytes':>11}{'time (us)':>12}{'busbw (GB/s)':>14}"]
    table += [
        f"{size:>11}{time * 1e6:>12.1f}{found.bus_bandwidth(size):>14.2f}" for size, time in found.times().items()
    ]
    return {
        found.backend: f"{found.nodes[0].ranks} ranks on {len(found.nodes)} nodes",
        "transport": found.transport,
        "link": rate,
        "latency": f"{found.times()[min(found.times())] * 1e6:.1f} us",
        "all-reduce": "\n".join(table),
    }


def _differing_rows(reports: list[Report]) -> dict[str, str]:
    rows = {
        label: "\n".join(f"{','.join(hosts)}: {value}" for value, hosts in values.items())
        for label, values in differences(reports).items()
    }
    return rows or {"nodes": f"the {len(reports)} that answered load the same"}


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
