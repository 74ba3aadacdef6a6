"""`hpctorch verify`: run a finished build's checks again, on this node."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from hpctorch.cluster import shell
from hpctorch.diagnose.verification import Verifier
from hpctorch.finding import Finding, select_faults
from hpctorch.plan.layout import Layout
from hpctorch.plan.variables import omit_variables
from hpctorch.publish import modulefiles
from hpctorch.publish.activation import RUN_SCRIPT, make_activating_command
from hpctorch.site.lookup import get_xdg_folder
from hpctorch.slurm import client
from hpctorch.system.executor import Executor, Log
from hpctorch.workspace import standing
from hpctorch.workspace.manifest import Manifest


@dataclass(frozen=True)
class Verdict:
    findings: list[Finding]
    log: Path | None
    awaits_gpu: bool


def verify_build(folder: Path) -> Verdict:
    """Check a build again. The result goes into the manifest only if this user can write to the build."""
    manifest = Manifest.read(folder)
    damage = [finding for finding in standing.list_concerns(folder, manifest) if finding.name == standing.DAMAGED]
    if damage:
        return Verdict(damage, None, manifest.awaits_gpu)

    is_writable = os.access(folder, os.W_OK)
    if is_writable:
        log_folder = Layout.around(folder).logs
        scratch = folder
    else:
        log_folder = get_xdg_folder(os.environ, "XDG_CACHE_HOME", ".cache")
        scratch = log_folder
    log = Log(log_folder / f"verify-{folder.name}.log")
    log.path.parent.mkdir(parents=True, exist_ok=True)
    log.path.unlink(missing_ok=True)
    findings = _run_checks(folder, manifest, log, scratch)

    failures = select_faults(findings)
    updated = manifest.after_failing(failures[0]) if failures else manifest.after_passing(findings)
    # An editable build may have been built again meanwhile, and its new manifest must stay.
    if is_writable and Manifest.read(folder) == manifest:
        updated.write(folder)
        if manifest.awaits_gpu and not updated.awaits_gpu:
            modulefiles.drop_gpu_caveat(folder)
    return Verdict([*findings, *standing.find_recalls(manifest)], log.path, updated.awaits_gpu)


def _run_checks(folder: Path, manifest: Manifest, log: Log, scratch: Path) -> list[Finding]:
    """Run all checks with the build activated, inside its container if it has one."""
    env = client.JobEnvironment().exclude_lost_nodes(shell.scrub_environment(os.environ))
    if (folder / RUN_SCRIPT).exists():
        enter = [str(folder / RUN_SCRIPT)]
        env = {**omit_variables(env, "host_only"), "PATH": env.get("PATH", os.defpath)}
    else:
        enter = make_activating_command(folder / "activate.sh")
    verifier = Verifier(Executor(env, log), enter, Path(manifest.prefix), manifest.expectations, scratch)
    return verifier.run_all_checks()
