"""The handler of `check`."""

import argparse
from dataclasses import replace

from hpctorch.cli import options
from hpctorch.cli.display import open_display
from hpctorch.cli.output import print_findings
from hpctorch.commands.check import check
from hpctorch.finding import select_faults
from hpctorch.workspace import history


def handle_check(arguments: argparse.Namespace) -> int:
    request = replace(options.make_request(arguments, "check"), only_checks=True)
    history.remember(request.profile)
    with open_display() as display:
        findings = check(request, display, here=arguments.here)
    fault_count = len(select_faults(findings))
    if fault_count:
        print_findings(findings, f"\n{fault_count} problem(s) would stop this build", as_json=arguments.json)
        return 1
    print_findings(findings, "\nno problem found", as_json=arguments.json)
    return 0
