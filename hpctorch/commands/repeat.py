"""`hpctorch repeat`: make a venv and its build again from their record."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hpctorch.commands.record import format_limits
from hpctorch.commands.venv import CheckedBuild, making_venv, validate_folder
from hpctorch.envs import pylock
from hpctorch.errors import BuildError
from hpctorch.finding import select_faults
from hpctorch.plan.layout import Layout
from hpctorch.site import lookup
from hpctorch.site.load import load_site_profile
from hpctorch.site.profile import Profile
from hpctorch.workspace import from_manifest, history, portable
from hpctorch.workspace.manifest import MANIFEST, Manifest
from hpctorch.workspace.request import Pinned, Request


@dataclass(frozen=True)
class Repetition:
    record: Path
    venv: Path
    site: str | None = None  # the profile that has what the record withholds
    workspace: Path | None = None
    settings: Sequence[str] = ()
    update: bool = False
    command: str = ""


def repeat_record(repetition: Repetition, make_build: Callable[[Request], Path]) -> str:
    """Make a record's venv, and return the message for the user. `make_build` is called if no build is the record's."""
    lock = pylock.Lock.read(repetition.record)
    recorded = from_manifest.read(repetition.record)
    purpose = str(repetition.record)
    validate_folder(repetition.venv, purpose)
    pylock.validate_local_sources(lock, repetition.record)

    build = None
    if not repetition.update:
        build = _find_same_build(recorded, _list_known_builds(repetition))
    if build is None:
        request = _make_request(repetition, recorded)
        history.remember(request.profile)
        folder = make_build(request)
        build = CheckedBuild.check(folder, Manifest.read(folder))
    with making_venv(build, repetition.venv, purpose) as notes:
        pylock.install(repetition.venv, lock, repetition.record)
        notes += format_limits(list(lock.notes))
    return "\n".join(notes)


def _list_known_builds(repetition: Repetition) -> list[Path]:
    """List the builds that the user may mean: those of --workspace, or else the active build and all the user's."""
    if repetition.workspace:
        return _list_builds(repetition.workspace)
    builds = []
    if os.environ.get("HPCTORCH_BUILD"):
        builds.append(Path(os.environ["HPCTORCH_BUILD"]))
    for _, root in reversed(history.read().workspaces):
        builds += _list_builds(Path(root))
    return builds


def _list_builds(workspace: Path) -> list[Path]:
    return sorted(path.parent for path in Layout(workspace).builds.glob(f"*/{MANIFEST}"))


def _find_same_build(recorded: Manifest, builds: Sequence[Path]) -> CheckedBuild | None:
    """Find a sound build that is the same as the recorded one."""
    for build in builds:
        try:
            manifest = Manifest.read(build)
        except (BuildError, OSError):
            continue
        if portable.is_same_build(manifest, recorded):
            checked = CheckedBuild.check(build, manifest)
            if not select_faults(checked.concerns):
                return checked
    return None


def _make_request(repetition: Repetition, recorded: Manifest) -> Request:
    """Make the request for the record's build. It leaves a workspace's current build as it is."""
    inputs = [setting for setting in repetition.settings if setting.startswith("inputs.")]
    site = _load_site(repetition.site, recorded.site, inputs)
    settings = list(repetition.settings)
    if site:
        settings = [setting for setting in settings if setting not in inputs]
    profile = from_manifest.make_profile(recorded, repetition.record, settings, site)
    same_as = Pinned()
    if not repetition.update:
        same_as = from_manifest.collect_pins(recorded)
    request = Request(profile, update=repetition.update, command=repetition.command, same_as=same_as)
    has_current = Layout(profile.site(os.environ).paths.workspace).current.exists()
    return replace(request, keep_current=has_current)


def _load_site(named: str | None, recorded: str, inputs: Sequence[str]) -> Profile | None:
    """Load the profile of --site, or else the one that has the recorded site's name, if there is one."""
    if named is None and recorded not in lookup.find_all_sites(os.environ):
        return None
    profile = load_site_profile(named or recorded, inputs, remembered=history.read().inputs)
    profile.require_inputs(for_slurm=True)
    return profile
