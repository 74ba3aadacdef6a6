"""What has to be said about a build that once passed `verify`. `status`, `build`, `use` and `doctor` all ask here."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from hpctorch import data
from hpctorch.data.rows import Recall
from hpctorch.diagnose.doctor.survey import Survey
from hpctorch.envs import guard
from hpctorch.errors import BuildError
from hpctorch.finding import FAULT, UNCHECKED, WARNING, Finding
from hpctorch.plan.layout import Layout
from hpctorch.plan.versions import meets_specifier
from hpctorch.probes.verify import CHECKS
from hpctorch.workspace import integrity, migrations
from hpctorch.workspace.integrity import SEAL
from hpctorch.workspace.manifest import MANIFEST, Manifest

DAMAGED = "damaged"
NO_GPU_YET = "has not run on a GPU"


def list_concerns(folder: Path, manifest: Manifest) -> list[Finding]:
    """List the faults and warnings about a build. Only a fault keeps `build` from having nothing to do."""
    verify_again = format_verify_command(folder)
    findings = []
    problem = describe_damage(folder, manifest)
    if problem:
        fix = "run its `hpctorch build` command again, which repairs it from its wheels"
        findings.append(Finding(DAMAGED, FAULT, problem, fix=fix))
    if manifest.failure:
        fix = f"if the cause was on that node, run: {verify_again}"
        findings.append(Finding("failed", FAULT, manifest.failure, fix=fix))
    findings += find_recalls(manifest)
    findings += [finding for finding in manifest.verify if finding.level == WARNING and finding.name in CHECKS]
    if manifest.awaits_gpu:
        fix = f"run this on a node with a GPU: {verify_again}"
        findings.append(Finding("untested", WARNING, f"it {NO_GPU_YET}", fix=fix))
    return findings


def check_build(folder: Path) -> list[Finding]:
    """List the faults and warnings about the build in a folder, whose manifest may be gone or unreadable."""
    if not os.path.lexists(folder / MANIFEST) and os.access(folder, os.X_OK):
        return [Finding(DAMAGED, FAULT, f"its {MANIFEST} is gone", fix="run its `hpctorch build` command again")]
    try:
        return list_concerns(folder, Manifest.read(folder))
    except (BuildError, PermissionError) as error:
        return [Finding("manifest", UNCHECKED, str(error))]


def check_build_of_python(survey: Survey, active_build: str) -> list[Finding]:
    """List the faults and warnings about the build that `doctor`'s Python belongs to, directly or through a venv."""
    python = Path(survey.facts["python"]).resolve()
    candidates = [python.parent.parent.parent]  # a build's Python is env/bin/python
    if active_build:
        candidates.append(Path(active_build))
    for folder in candidates:
        try:
            manifest = Manifest.read(folder / MANIFEST)
        except (BuildError, OSError):
            continue
        prefix = Path(manifest.prefix).resolve()
        if python.is_relative_to(prefix) or not prefix.exists():
            findings = list_concerns(folder, manifest)
            if survey.torch and not Path(survey.torch["path"]).resolve().is_relative_to(prefix):
                summary = f"another torch is imported in place of build {manifest.id}'s"
                findings.append(Finding("torch", FAULT, summary, survey.torch["path"], "uninstall that copy"))
            return findings
    return []


def format_verify_command(folder: Path) -> str:
    """Return the command line that verifies the build in a folder."""
    return f"hpctorch verify --workspace {folder.parent.parent} --build {folder.name}"


def explain_not_published(folder: Path) -> str:
    """Explain that a GPU build must run on a GPU before it can be published."""
    return (
        f"build {folder.name} {NO_GPU_YET}, and cannot be published until it has.\n"
        f"On a node with a GPU, run: {format_verify_command(folder)}\nThen run this command again."
    )


def describe_damage(folder: Path, manifest: Manifest) -> str:
    """Say what is wrong with a build's files. Return an empty string if they are as they were installed."""
    prefix = Path(manifest.prefix)
    made_in = Layout.around(prefix.parent).root
    if prefix.parent.name == folder.name and not _is_in_workspace(folder, made_in):
        return f"its workspace was moved from {made_in}, and a build works only where it was made; move it back"
    if not (prefix / "bin/python").exists():
        return f"its environment {prefix} is gone"
    if not (folder / "activate.sh").exists():
        return "its activate.sh is gone"
    if migrations.predates_seals(manifest):
        return migrations.describe_damage_without_seal(manifest)
    for name in _list_required_files(manifest):
        if not (folder / name).exists():
            return f"its {name} is gone"
    required_packages = []
    if migrations.has_complete_seal(manifest):
        required_packages = [*manifest.protected, guard.PACKAGE]
    found = integrity.find_damage(prefix, folder / SEAL, required_packages)
    if found:
        return str(found)
    return ""


def _is_in_workspace(build: Path, root: Path) -> bool:
    return root.exists() and root.samefile(Layout.around(build).root)


def _list_required_files(manifest: Manifest) -> list[str]:
    """List the files that a build's folder must have besides activate.sh."""
    names = [SEAL]
    # A published build runs no setup, and its manifest has none.
    if manifest.profile.get("setup"):
        names.append("setup.bash")
    if manifest.profile.get("container"):
        names.append("run")
    return names


def find_recalls(manifest: Manifest) -> Iterator[Finding]:
    """Yield a warning for each fault in data/recalls.yaml that a build has."""
    for recall in data.recalls().faults:
        if _is_recalled(manifest, recall):
            summary = f"it should be rebuilt, because {recall.reason}"
            yield Finding("outdated", WARNING, summary, fix="run its `hpctorch build` command again")


def _is_recalled(manifest: Manifest, recall: Recall) -> bool:
    """Tell whether a build meets all the conditions of a recall."""
    if recall.fixed_in is not None and manifest.generation >= recall.fixed_in:
        return False
    first_package = next(iter(manifest.packages.values()))
    variables = first_package.variables
    if not meets_specifier(manifest.expectations.version, recall.torch):
        return False
    if recall.names_backend is not None and recall.names_backend != bool(manifest.mpi_backend):
        return False
    if recall.environment and not any(re.fullmatch(recall.environment, name) for name in manifest.environment):
        return False
    if recall.recorded is not None and recall.recorded != bool(variables):
        return False
    return all(re.fullmatch(pattern, variables.get(name, "")) for name, pattern in recall.variables.items())
