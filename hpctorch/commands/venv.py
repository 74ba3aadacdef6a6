"""`hpctorch venv`: make a user's own environment on top of a build."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Sequence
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
from hpctorch.text import indent_last_lines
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


def create_venv(build: Path, folder: Path, contents: VenvContents) -> str:
    """Create a venv on a build, and return the message for the user.

    Nothing of the workspace is read but this build, which may be all that the user can read.
    """
    manifest = Manifest.read(build)
    if (build / RUN_SCRIPT).exists():
        by_hand = f"{build / RUN_SCRIPT} python -m venv --system-site-packages DIR"
        raise UsageError(f"this build runs in a container, so make the venv in there: {by_hand}")
    _validate_new_folder(folder)
    concerns = standing.list_concerns(build, manifest)
    for concern in concerns:
        if concern.name == standing.DAMAGED:
            raise BuildError(
                f"build {manifest.id} is damaged: {concern.summary}; its `hpctorch build` command repairs it"
            )

    requirements = _collect_requirements(manifest, contents)
    try:
        _create_empty_venv(folder, build, manifest)
        notes = _install_contents(folder, requirements, has_kernel=contents.has_kernel)
    except BaseException:
        # Empty the folder, so that the same command can be tried again.
        for path in list(folder.glob("*")):
            files.remove(path)
        raise
    venvs.register(Layout.around(build), build.name, folder)
    activate = quote(f"{folder}/bin/activate")
    closing = [f"made {folder} on build {manifest.id}", f"use it with: . {activate}"]
    return "\n".join([*map(str, concerns), *notes, *closing])


def extend_venv(build: Path, folder: Path, contents: VenvContents) -> str:
    """Install more into an existing venv, and return the message for the user."""
    requirements = _collect_requirements(Manifest.read(build), contents)
    notes = _install_contents(folder, requirements, has_kernel=contents.has_kernel)
    return "\n".join([*notes, f"updated {folder}, which stays on build {build.name}"])


def _validate_new_folder(folder: Path) -> None:
    """Refuse a path that exists and is not an empty folder, or that holds a character that scripts cannot take."""
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} is already there; choose a new folder")
    bad_character = re.search(r"[\s\"'$`\\:]", str(folder))
    if bad_character:
        raise UsageError(f"{str(folder)!r} contains {bad_character[0]!r}, which its scripts or PATH cannot hold")


def _create_empty_venv(folder: Path, build: Path, manifest: Manifest) -> None:
    """Create a venv that sees the build's packages, and guard those packages against being replaced."""
    prefix = Path(manifest.prefix)
    executor = Executor(shell.scrub_environment(os.environ))
    python = f"{manifest.prefix}/bin/python"
    executor.output(python, "-I", "-m", "venv", "--system-site-packages", "--without-pip", folder)
    modules = manifest.profile.get("modules", {}).get("load", ())
    venv_scripts.write(folder, build, prefix, modules)
    files.replace_symlink(folder / venvs.BUILD_LINK, build)
    guard.guard(folder, prefix, manifest.protected)
    guard.show_to_uv(folder, prefix, manifest.protected)


def _collect_requirements(manifest: Manifest, contents: VenvContents) -> Requirements:
    """Collect what to install from the earlier venv and the requirements files, without the build's own packages."""
    requirements = Requirements(list(manifest.protected))
    if contents.earlier:
        requirements.add_venv(contents.earlier)
    for path in contents.files:
        requirements.add_file(path)
    return requirements


def _install_contents(folder: Path, requirements: Requirements, *, has_kernel: bool) -> list[str]:
    """Install the packages and the Jupyter kernel, and return notes for the user."""
    if requirements.exact:
        _pip_install(folder, requirements.exact, (), "--no-deps")
    if requirements.wanted:
        _pip_install(folder, requirements.wanted, requirements.constraints)
    if requirements.to_compile:
        # pip's cache has these packages as they were compiled against the earlier torch.
        _pip_install(folder, requirements.to_compile, (), "--no-deps", "--no-cache-dir", "--no-build-isolation")

    notes = []
    if requirements.exact or requirements.to_compile:
        answer = Executor().capture(folder / "bin/pip", "check")
        if not answer.ok:
            notes.append(f"pip check reports:\n{indent_last_lines(answer.out)}")
    if requirements.left_out:
        left_out = redact(", ".join(dict.fromkeys(requirements.left_out)))
        notes.append(f"left out, because torch and what is tied to it come from the build: {left_out}")
    if has_kernel:
        kernel_name = _install_kernel(folder)
        notes.append(f"added the Jupyter kernel {kernel_name}")
    return notes


def _install_kernel(folder: Path) -> str:
    """Register the venv as a Jupyter kernel for this user, and return the kernel's name."""
    _pip_install(folder, ["ipykernel"], ())
    name = re.sub(r"[^a-z0-9._-]", "-", f"hpctorch-{folder.parent.name}-{folder.name}".lower())
    _run_module(folder, "ipykernel", "install", "--user", f"--name={name}", f"--display-name={folder.name} (hpctorch)")
    return name


def _pip_install(folder: Path, requirements: Sequence[str], constraints: Sequence[str], *options: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        files.write_text(Path(scratch, "requirement"), "\n".join(requirements))
        files.write_text(Path(scratch, "constraint"), "\n".join(constraints))
        file_options = [f"--requirement={scratch}/requirement", f"--constraint={scratch}/constraint"]
        _run_module(folder, "pip", "install", *options, *file_options)


def _run_module(folder: Path, module: str, *arguments: str) -> None:
    """Run a module with the venv's Python. The output is progress, so it goes to stderr."""
    process = Executor().start(
        ["/bin/sh", "-c", 'exec "$0" "$@" >&2', folder / "bin/python", "-m", module, *arguments], os.getcwd()
    )
    if process.wait():
        raise BuildError(f"{module} failed, with the message above")
