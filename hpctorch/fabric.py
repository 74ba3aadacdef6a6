"""`hpctorch doctor --export` as a Python call."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Mapping

from hpctorch.diagnose.doctor import survey
from hpctorch.diagnose.doctor.report import make_reports
from hpctorch.finding import select_concerns
from hpctorch.system.executor import Executor


def apply(fabric: str | None = None) -> dict[str, str | None]:
    """Set this network's variables in os.environ, and return the changes; None is a variable that was removed.

    Call it before `import torch`. It imports torch once in a child process, to see what that loads.
    `fabric` names the network, in place of looking for it. Faults and doubts become RuntimeWarnings.
    """
    if "torch" in sys.modules:
        raise RuntimeError("call hpctorch.fabric.apply() before importing torch")

    def take_survey(variables: Mapping[str, str]) -> list[survey.Survey]:
        return survey.run_survey(Executor().with_env(variables), [sys.executable], cwd=os.getcwd())

    report = make_reports(take_survey, fabric)[0]
    for finding in select_concerns(report.findings):
        warnings.warn(str(finding), RuntimeWarning, stacklevel=2)
    advice = report.advice
    for name in advice.unset:
        del os.environ[name]
    os.environ.update(advice.set)
    return {**dict.fromkeys(advice.unset), **advice.set}
