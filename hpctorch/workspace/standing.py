"""What has to be said about a build that once passed `verify`. `status`, `build`, `use` and `doctor` all ask here."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from hpctorch import data
from hpctorch.data.rows import Recall
from hpctorch.diagnose.doctor.survey import Survey
from hpctorch.envs import guard, prefixes
from hpctorch.errors import BuildError
from hpctorch.finding import FAULT, UNCHECKED, WARNING, Finding
from hpctorch.plan.layout import Layout
from hpctorch.plan.versions import within
from hpctorch.probes.verify import CHECKS
from hpctorch.system.files import text_of
from hpctorch.workspace import integrity
from hpctorch.workspace.integrity import SEAL
from hpctorch.workspace.manifest import MANIFEST, Manifest

DAMAGED = "damaged"
NO_GPU_YET = "has not run on a GPU"


def concerns(folder: Path, manifest: Manifest) -> list[Finding]:
    """Only a fault keeps `build` from having nothing to do."""
    again = verify_command(folder)
    found = []
    if problem := damage(folder, manifest):
        fix = "run its `hpctorch build` command again, which repairs it from its wheels"
        found.append(Finding(DAMAGED, FAULT, problem, fix=fix))
    if manifest.failure:
        found.append(Finding("failed", FAULT, manifest.failure, fix=f"if the cause was on that node, run: {again}"))
    found += recalls(manifest)
    found += (each for each in manifest.verify if each.level == WARNING and each.name in CHECKS)
    if manifest.awaits_gpu:
        found.append(Finding("untested", WARNING, f"it {NO_GPU_YET}", fix=f"run this on a node with a GPU: {again}"))
    return found


def of_folder(folder: Path) -> list[Finding]:
    """The concerns about a build whose manifest may be unreadable."""
    if not os.path.lexists(folder / MANIFEST) and os.access(folder, os.X_OK):
        return [Finding(DAMAGED, FAULT, f"its {MANIFEST} is gone", fix="run its `hpctorch build` command again")]
    try:
        return concerns(folder, Manifest.read(folder))
    except (BuildError, PermissionError) as error:
        return [Finding("manifest", UNCHECKED, str(error))]


def of_python(survey: Survey, active_build: str) -> list[Finding]:
    """For `doctor`: the concerns about the build that this Python belongs to, directly or through a venv."""
    python = Path(survey.facts["python"]).resolve()
    for folder in (python.parent.parent.parent, *map(Path, filter(None, [active_build]))):
        try:
            manifest = Manifest.read(folder / MANIFEST)
        except (BuildError, OSError):
            continue
        prefix = Path(manifest.prefix).resolve()
        if python.is_relative_to(prefix) or not prefix.exists():
            found = concerns(folder, manifest)
            if survey.torch and not Path(survey.torch["path"]).resolve().is_relative_to(prefix):
                summary = f"another torch is imported in place of build {manifest.id}'s"
                found.append(Finding("torch", FAULT, summary, survey.torch["path"], "uninstall that copy"))
            return found
    return []


def verify_command(folder: Path) -> str:
    return f"hpctorch verify --workspace {folder.parent.parent} --build {folder.name}"


def why_not_published(folder: Path) -> str:
    return (
        f"build {folder.name} {NO_GPU_YET}, and cannot be published until it has.\n"
        f"On a node with a GPU, run: {verify_command(folder)}\nThen run this command again."
    )


def damage(folder: Path, manifest: Manifest) -> str:
    prefix = Path(manifest.prefix)
    made_in = Layout.around(prefix.parent).root
    if prefix.parent.name == folder.name and not (made_in.exists() and made_in.samefile(Layout.around(folder).root)):
        return f"its workspace was moved from {made_in}, and a build works only where it was made; move it back"
    if not (prefix / "bin/python").exists():
        return f"its environment {prefix} is gone"
    if lost := [name for name in _scripts(manifest) if not (folder / name).exists()]:
        return f"its {lost[0]} is gone"
    if manifest.generation == 1:  # it has no seal
        return "" if _has_its_torch(prefix, manifest) else "its torch has been removed or replaced"
    required = [*manifest.protected, guard.PACKAGE] if manifest.environment_request else []
    found = integrity.find_damage(prefix, folder / SEAL, required)
    return str(found) if found else ""


def _scripts(manifest: Manifest) -> Iterator[str]:
    yield "activate.sh"
    if manifest.generation > 1:
        yield SEAL
        # A published build runs no setup, and its manifest has none.
        yield from (name for key, name in (("setup", "setup.bash"), ("container", "run")) if manifest.profile.get(key))


def _has_its_torch(prefix: Path, manifest: Manifest) -> bool:
    """pip notes which file it installed, unless that came from an index."""
    origins = (text_of(info / "direct_url.json") for info in prefixes.distributions(prefix))
    return any(f"torch-{manifest.packages['torch'].fingerprint}/" in origin for origin in origins)


def recalls(manifest: Manifest) -> Iterator[Finding]:
    for row in data.recalls().faults:
        if _applies(row, manifest):
            summary = f"it should be rebuilt, because {row.reason}"
            yield Finding("outdated", WARNING, summary, fix="run its `hpctorch build` command again")


def _applies(row: Recall, manifest: Manifest) -> bool:
    """Tell whether a build meets all the conditions of a row."""
    if row.fixed_in is not None and manifest.generation >= row.fixed_in:
        return False
    variables = next(iter(manifest.packages.values())).variables
    return (
        within(manifest.expectations.version, row.torch)
        and row.names_backend in (None, bool(manifest.mpi_backend))
        and (not row.environment or any(re.fullmatch(row.environment, name) for name in manifest.environment))
        and row.recorded in (None, bool(variables))
        and all(re.fullmatch(pattern, variables.get(name, "")) for name, pattern in row.variables.items())
    )
