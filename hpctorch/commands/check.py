"""`hpctorch check`: a build up to its check step, which reports all that it found."""

from dataclasses import replace

from hpctorch.errors import BuildError
from hpctorch.finding import FAULT, Finding, faults
from hpctorch.jobs.runner import holding, runner_for, succeed
from hpctorch.jobs.submit import will_submit
from hpctorch.slurm.client import JobEnvironment
from hpctorch.workspace.lock import Owner
from hpctorch.workspace.request import Request
from hpctorch.workspace.runs import Display, RunRecord


def check(request: Request, display: Display, *, here: bool = False) -> list[Finding]:
    """Whatever kept the checks from running is a finding too."""
    submits, findings = will_submit(request, here=here), list[Finding]()
    request.profile.require_inputs(for_slurm=submits)
    request = replace(request, profile=request.profile.in_scratch())
    try:
        runner = runner_for(request, submits=submits)
        run = RunRecord(runner.workspace.layout, "", display)
        with holding(runner.workspace, run, Owner(run.name, job=JobEnvironment().id)):
            succeed(runner.workspace, run, runner.run(run, findings))
    except BuildError as error:
        if not faults(findings):
            findings.append(Finding("preparation", FAULT, *str(error).partition("\n")[::2]))
    return findings
