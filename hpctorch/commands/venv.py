"""A user's own environment on top of a build."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from shlex import quote

from hpctorch.cluster import shell
from hpctorch.envs import guard
from hpctorch.envs.requirements import Requirements
from hpctorch.errors import BuildError, UsageError
from hpctorch.plan.layout import Layout
from hpctorch.publish import venv_scripts
from hpctorch.publish.activation import RUN_SCRIPT
from hpctorch.secrets import redact
from hpctorch.system import files
from hpctorch.system.executor import Executor
from hpctorch.text import last_lines
from hpctorch.workspace import standing, venvs
from hpctorch.workspace.manifest import Manifest


@dataclass(frozen=True)
class Contents:
    files: Sequence[Path] = ()  # of requirements
    earlier: Path | None = None  # a venv whose packages are to be installed again
    has_kernel: bool = False

    def __bool__(self) -> bool:
        return bool(self.files or self.earlier or self.has_kernel)


def create(build: Path, folder: Path, contents: Contents) -> str:
    """It reads nothing of the workspace but this build, which may be all that the user can read."""
    manifest = Manifest.read(build)
    if (build / RUN_SCRIPT).exists():
        by_hand = f"{build / RUN_SCRIPT} python -m venv --system-site-packages DIR"
        raise UsageError(f"this build runs in a container, so make the venv in there: {by_hand}")
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} is already there; choose a new folder")
    if unfit := re.search(r"[\s\"'$`\\:]", str(folder)):
        raise UsageError(f"{str(folder)!r} contains {unfit[0]!r}, which its scripts or PATH cannot hold")
    concerns = standing.concerns(build, manifest)
    if damage := next((each.summary for each in concerns if each.name == standing.DAMAGED), ""):
        raise BuildError(f"build {manifest.id} is damaged: {damage}; its `hpctorch build` command repairs it")
    wanted = _requirements(manifest, contents)
    options = ["--system-site-packages", "--without-pip"]
    try:
        Executor(shell.scrubbed(os.environ)).output(
            f"{manifest.prefix}/bin/python", "-I", "-m", "venv", *options, folder
        )
        venv_scripts.write(folder, build, Path(manifest.prefix), manifest.profile.get("modules", {}).get("load", ()))
        files.replace_symlink(folder / venvs.BUILD_LINK, build)
        guard.guard(folder, Path(manifest.prefix), manifest.protected)
        guard.show_to_uv(folder, Path(manifest.prefix), manifest.protected)
        notes = list(_fill(folder, wanted, has_kernel=contents.has_kernel))
    except BaseException:
        for path in list(folder.glob("*")):  # so that the same command can be tried again
            files.remove(path)
        raise
    venvs.register(Layout.around(build), build.name, folder)
    closing = [f"made {folder} on build {manifest.id}", f"use it with: . {quote(f'{folder}/bin/activate')}"]
    return "\n".join([*map(str, concerns), *notes, *closing])


def extend(build: Path, folder: Path, contents: Contents) -> str:
    """For a venv that is already there."""
    notes = _fill(folder, _requirements(Manifest.read(build), contents), has_kernel=contents.has_kernel)
    return "\n".join([*notes, f"updated {folder}, which stays on build {build.name}"])


def _requirements(manifest: Manifest, contents: Contents) -> Requirements:
    found = Requirements(list(manifest.protected))
    if contents.earlier:
        found.add_venv(contents.earlier)
    for path in contents.files:
        found.add_file(path)
    return found


def _fill(folder: Path, found: Requirements, *, has_kernel: bool) -> Iterator[str]:
    """Yields what the user should know."""
    if found.exact:
        _pip(folder, found.exact, (), "--no-deps")
    if found.wanted:
        _pip(folder, found.wanted, found.constraints)
    if found.to_compile:  # pip's cache has them as they were compiled against the earlier torch
        _pip(folder, found.to_compile, (), "--no-deps", "--no-cache-dir", "--no-build-isolation")
    if (found.exact or found.to_compile) and not (answer := Executor().capture(folder / "bin/pip", "check")).ok:
        yield f"pip check reports:\n{last_lines(answer.out)}"
    if found.left_out:
        listed = redact(", ".join(dict.fromkeys(found.left_out)))
        yield f"left out, because torch and what is tied to it come from the build: {listed}"
    if has_kernel:
        _pip(folder, ["ipykernel"], ())
        name = re.sub(r"[^a-z0-9._-]", "-", f"hpctorch-{folder.parent.name}-{folder.name}".lower())
        _python(folder, "ipykernel", "install", "--user", f"--name={name}", f"--display-name={folder.name} (hpctorch)")
        yield f"added the Jupyter kernel {name}"


def _pip(folder: Path, wanted: Sequence[str], constraints: Sequence[str], *options: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for name, lines in (("requirement", wanted), ("constraint", constraints)):
            files.write_text(Path(scratch, name), "\n".join(lines))
            options += (f"--{name}={scratch}/{name}",)
        _python(folder, "pip", "install", *options)


def _python(folder: Path, module: str, *arguments: str) -> None:
    """Its output is progress, so it goes to stderr."""
    if (
        Executor()
        .start(["/bin/sh", "-c", 'exec "$0" "$@" >&2', folder / "bin/python", "-m", module, *arguments], os.getcwd())
        .wait()
    ):
        raise BuildError(f"{module} failed, with the message above")
