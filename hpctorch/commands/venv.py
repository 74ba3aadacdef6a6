"""`hpctorch venv`: make a user's own environment on top of a build."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from shlex import quote

from hpctorch.cluster import shell
from hpctorch.envs import guard, requirements, venv_pip
from hpctorch.envs.installed import Installed, list_installed
from hpctorch.errors import BuildError, UsageError
from hpctorch.finding import Finding
from hpctorch.plan.identity import fingerprint
from hpctorch.plan.layout import Layout
from hpctorch.publish import venv_scripts
from hpctorch.publish.activation import RUN_SCRIPT
from hpctorch.scripts.shells import UNFINISHED
from hpctorch.scripts.uv.environment import BUILD_LINK, list_build_packages_in
from hpctorch.system import files
from hpctorch.system.executor import Executor
from hpctorch.workspace import standing, venvs
from hpctorch.workspace.manifest import Manifest


@dataclass(frozen=True)
class VenvContents:
    """What to install into a venv. It is false if there is nothing."""

    files: Sequence[Path] = ()  # requirements files
    earlier: Path | None = None  # a venv whose packages are to be installed again
    has_kernel: bool = False

    def __bool__(self) -> bool:
        return bool(self.files or self.earlier or self.has_kernel)


@dataclass(frozen=True)
class CheckedBuild:
    """A build whose files have just been compared with its seal."""

    folder: Path
    manifest: Manifest
    concerns: list[Finding]

    @classmethod
    def check(cls, folder: Path, manifest: Manifest) -> CheckedBuild:
        return cls(folder, manifest, standing.list_concerns(folder, manifest))


def create_venv(build: Path, folder: Path, contents: VenvContents) -> str:
    """Create a venv on a build, and return the message for the user."""
    _validate_files(contents)
    earlier = []
    if contents.earlier:
        earlier = list_installed(contents.earlier)
    manifest = Manifest.read(build)
    with making_venv(CheckedBuild.check(build, manifest), folder, purpose=str(contents.earlier or "")) as notes:
        notes += _install_contents(folder, manifest, contents, earlier)
    return "\n".join(notes)


def extend_venv(build: Path, folder: Path, contents: VenvContents) -> str:
    """Install more into an existing venv, and return the message for the user."""
    _validate_files(contents)
    notes = _install_contents(folder, Manifest.read(build), contents, ())
    return "\n".join([*notes, f"updated {folder}, which stays on build {build.name}"])


@contextlib.contextmanager
def making_venv(checked: CheckedBuild, folder: Path, purpose: str) -> Iterator[list[str]]:
    """Create a venv for the caller to fill, and yield the lines of the message for the user.

    If filling fails, the venv stays, and a later call with the same `purpose` goes on with it. Nothing of the workspace
    is read but this build, which may be all that the user can read.
    """
    build = checked.folder
    manifest = checked.manifest
    if (build / RUN_SCRIPT).exists():
        by_hand = f"{build / RUN_SCRIPT} python -m venv --system-site-packages DIR"
        raise UsageError(f"this build runs in a container, so make the venv in there: {by_hand}")
    validate_folder(folder, purpose)
    is_resumed = (folder / UNFINISHED).exists()
    if is_resumed and venvs.find_build(folder) != build:
        raise UsageError(f"{folder} was begun on another build; delete it, or choose a new folder")
    for concern in checked.concerns:
        if concern.name == standing.DAMAGED:
            raise BuildError(
                f"build {manifest.id} is damaged: {concern.summary}; its `hpctorch build` command repairs it"
            )

    if not is_resumed:
        _create_empty_venv(folder, build, manifest)
        files.write_text(folder / UNFINISHED, fingerprint(purpose))
        venvs.register(Layout.around(build), build.name, folder)
    notes = [str(concern) for concern in checked.concerns]
    try:
        yield notes
    except BuildError as error:
        raise BuildError(
            f"{error}\n{folder} keeps what was installed, and the same command goes on from there"
        ) from None
    (folder / UNFINISHED).unlink()
    notes += [f"made {folder} on build {manifest.id}", f"use it with: . {quote(f'{folder}/bin/activate')}"]


def validate_folder(folder: Path, purpose: str) -> None:
    """Refuse a path that is neither new nor a venv that was begun for this purpose, or that scripts cannot take."""
    if (folder / UNFINISHED).exists():
        if files.read_text_or_empty(folder / UNFINISHED) == fingerprint(purpose):
            return
        raise UsageError(f"{folder} was begun by another command; delete it, or choose a new folder")
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} is already there; choose a new folder")
    bad_character = re.search(r"[\s\"'$`\\:]", str(folder))
    if bad_character:
        raise UsageError(f"{str(folder)!r} contains {bad_character[0]!r}, which its scripts or PATH cannot hold")


def _validate_files(contents: VenvContents) -> None:
    for path in contents.files:
        if not path.exists() or path.is_dir():
            raise UsageError(f"there is no file {path}")


def _create_empty_venv(folder: Path, build: Path, manifest: Manifest) -> None:
    """Create a venv that sees the build's packages, and guard those packages against being replaced."""
    prefix = Path(manifest.prefix)
    executor = Executor(shell.scrub_environment(os.environ))
    try:
        executor.output(prefix / "bin/python", "-I", "-m", "venv", "--system-site-packages", "--without-pip", folder)
        files.write_text(folder / ".gitignore", "*\n")
        venv_scripts.write(folder, build, prefix, manifest.profile.get("modules", {}).get("load", ()))
        files.replace_symlink(folder / BUILD_LINK, build)
        guard.guard(folder, prefix, manifest.protected, _find_compilers(build, manifest, executor))
        list_build_packages_in(folder)
    except BaseException:
        # Empty the folder, so that the same command can be tried again.
        for path in list(folder.glob("*")):
            files.remove(path)
        raise


def _find_compilers(build: Path, manifest: Manifest, executor: Executor) -> dict[str, tuple[str, str]]:
    """Map CC and CXX to the build's compiler wrapper, and to the value that activating the build gives them."""
    script = 'unset CC CXX; . "$0" >&2; printf "%s\\0%s" "$CC" "$CXX"'
    activated = executor.output("/bin/sh", "-c", script, build / "activate.sh").split("\0")
    compilers = {}
    for variable, value in zip(("CC", "CXX"), activated):
        wrapper = manifest.compilers.get(variable.lower())
        if wrapper and variable not in manifest.profile.get("run_env", {}):
            compilers[variable] = (wrapper, value)
    return compilers


def _install_contents(
    folder: Path, manifest: Manifest, contents: VenvContents, earlier: Sequence[Installed]
) -> list[str]:
    """Install the packages and the Jupyter kernel, and return notes for the user."""
    left_out = []
    if earlier:
        left_out += requirements.install_again(folder, earlier, manifest.protected)
    if contents.files:
        left_out += requirements.install_files(folder, contents.files, manifest.protected)

    notes = requirements.describe_left_out(left_out, manifest.protected)
    if earlier:
        notes += venv_pip.check_requirements(folder)
    for package in earlier:
        if package.has_unknown_origin:
            notes.append(
                f"warning: {package.name} is not installed, because the old venv does not say where it is from"
            )
    if contents.has_kernel:
        notes.append(f"added the Jupyter kernel {_install_kernel(folder)}")
    return notes


def _install_kernel(folder: Path) -> str:
    """Register the venv as a Jupyter kernel for this user, and return the kernel's name."""
    venv_pip.install(folder, ["ipykernel"])
    # The hash keeps apart two projects whose last two folders have the same names.
    name = f"hpctorch-{folder.parent.name}-{folder.name}-{fingerprint(str(folder))[:6]}"
    name = re.sub(r"[^a-z0-9._-]", "-", name.lower())
    shown = str(folder)
    if folder.is_relative_to(Path.home()):
        shown = f"~/{folder.relative_to(Path.home())}"
    options = ["--user", f"--name={name}", f"--display-name={shown} (hpctorch)"]
    venv_pip.run_python(folder, "ipykernel", "-m", "ipykernel", "install", *options)
    return name
