"""`hpctorch verify`: a finished build's checks again, on this node."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from hpctorch.cluster import shell
from hpctorch.diagnose.verification import Verifier
from hpctorch.finding import Finding, faults
from hpctorch.plan.layout import Layout
from hpctorch.plan.variables import without
from hpctorch.publish import modulefiles
from hpctorch.publish.activation import RUN_SCRIPT, activated
from hpctorch.site.lookup import xdg_folder
from hpctorch.slurm import client
from hpctorch.system.executor import Executor, Log
from hpctorch.workspace import standing
from hpctorch.workspace.manifest import Manifest


@dataclass(frozen=True)
class Verdict:
    findings: list[Finding]
    log: Path | None
    awaits_gpu: bool


def verify(folder: Path) -> Verdict:
    """For the build's owner the result is recorded. Anyone else who can read the build only sees it."""
    manifest = Manifest.read(folder)
    if damaged := [each for each in standing.concerns(folder, manifest) if each.name == standing.DAMAGED]:
        return Verdict(damaged, None, manifest.awaits_gpu)
    is_own = os.access(folder, os.W_OK)
    cache = xdg_folder(os.environ, "XDG_CACHE_HOME", ".cache")
    log = Log((Layout.around(folder).logs if is_own else cache) / f"verify-{folder.name}.log")
    log.path.parent.mkdir(parents=True, exist_ok=True)
    log.path.unlink(missing_ok=True)
    env = client.JobEnvironment().without_lost_nodes(shell.scrubbed(os.environ))
    enter = activated(folder / "activate.sh")
    if (folder / RUN_SCRIPT).exists():
        enter, env = [str(folder / RUN_SCRIPT)], {**without(env, "host_only"), "PATH": env.get("PATH", os.defpath)}
    scratch = folder if is_own else cache
    findings = Verifier(Executor(env, log), enter, Path(manifest.prefix), manifest.expectations, scratch).all_checks()
    failed = faults(findings)
    updated = manifest.after_failing(failed[0]) if failed else manifest.after_passing(findings)
    if is_own and Manifest.read(folder) == manifest:  # an editable build may have been built again meanwhile
        updated.write(folder)
        if manifest.awaits_gpu and not updated.awaits_gpu:
            modulefiles.drop_gpu_caveat(folder)
    return Verdict([*findings, *standing.recalls(manifest)], log.path, updated.awaits_gpu)
