"""`hpctorch check`: a build up to its check step, which reports all that it found."""

from dataclasses import replace

from hpctorch.errors import BuildError
from hpctorch.finding import FAULT, Finding
from hpctorch.jobs.runner import hold_workspace, make_runner, record_success
from hpctorch.jobs.submit import will_submit
from hpctorch.slurm.client import JobEnvironment
from hpctorch.steps.check import ChecksFailed
from hpctorch.workspace.lock import Owner
from hpctorch.workspace.request import Request
from hpctorch.workspace.runs import Display, RunRecord


def check(request: Request, display: Display, *, here: bool = False) -> list[Finding]:
    """Run the checks and return their findings. Whatever kept them from running is a finding too."""
    submits = will_submit(request, here=here)
    request.profile.require_inputs(for_slurm=submits)
    request = replace(request, profile=request.profile.make_scratch_profile())
    try:
        runner = make_runner(request, submits=submits)
        run = RunRecord(runner.workspace.layout, "", display)
        with hold_workspace(runner.workspace, run, Owner(run.name, job=JobEnvironment().id)):
            result = runner.run(run)
            record_success(runner.workspace, run, result)
    except ChecksFailed as error:
        return list(error.findings)
    except BuildError as error:
        summary, _, evidence = str(error).partition("\n")
        return [Finding("preparation", FAULT, summary, evidence)]
    return list(result.findings)
