"""Makes a verified build ready for its users: its modulefiles and, if the profile says so, access for others."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from shlex import quote

from hpctorch.errors import Diagnosed
from hpctorch.host import access, elf, files
from hpctorch.host.access import Audience
from hpctorch.steps import activation, modulefiles, runtime
from hpctorch.steps.context import Build
from hpctorch.steps.runtime import Changes
from hpctorch.steps.workspace import MANIFEST, Workspace
from hpctorch.text import is_secret, redact


def is_served(build: Build, build_id: str) -> bool:
    folder, wanted = build.layout.builds / build_id, build.site.publish
    return modulefiles.exist(folder) and wanted in ("", build.workspace.audiences.get(build_id))


def serve(build: Build, build_id: str) -> None:
    """And make it the current one."""
    workspace, folder = build.workspace, build.layout.builds / build_id
    if not is_served(build, build_id):
        from_setup = runtime.of_setup(build)
        modulefiles.write(folder, _module(build, folder, from_setup))
        if not build.site.conda.in_place and not os.path.lexists(folder / "env/bin/ninja"):
            shutil.copy(build.layout.tools_environment / "bin/ninja", folder / "env/bin")  # extensions need it
        if audience := build.site.publish or workspace.audiences.get(build_id):
            _publish(build, folder, Audience.named(audience), from_setup)
    if caveat := use(workspace, build_id):
        build.run.say(caveat)


def use(workspace: Workspace, build_id: str) -> str:
    """Returns what its owner should know."""
    workspace.make_current(build_id)
    refresh_index(workspace)
    if workspace.audiences and build_id not in workspace.audiences:
        return f"build {build_id} is not published: others cannot use `current`, and their default module stays"
    return ""


def refresh_index(workspace: Workspace) -> None:
    """Where others read the list, it holds only what they can load."""
    verified = workspace.verified()
    published = [name for name in verified if name in workspace.audiences]
    modulefiles.index(workspace.layout, published or verified, workspace.current)
    if published and workspace.layout.modulefiles.exists():
        Audience.named(access.EVERYONE).admit(workspace.layout.modulefiles)


def _module(build: Build, folder: Path, from_setup: Changes) -> modulefiles.Module:
    site = build.site
    summary = f"PyTorch {build.plan.torch.version} for {site.name}, built by hpctorch"
    if site.container:
        script = f'#!/bin/sh\nexec {quote(str(folder / activation.RUN_SCRIPT))} python "$@"\n'
        files.write_text(folder / "bin/python", script, 0o777)
        outside = Changes(prepended={"PATH": [str(folder / "bin")]}, assigned=dict(site.run_env))
        return modulefiles.Module(summary, (), (), (), [outside])
    return modulefiles.Module(
        summary,
        folders=site.modules.use if site.modules else (),
        needs=build.shell.modules,
        python_path=list(filter(None, build.shell.python_path.split(":"))),
        changes=[from_setup, runtime.of_build(build, folder)],
    )


def confirm(build: Build, from_setup: Changes | None = None, linked: Iterable[str] = ()) -> None:
    """That the profile's audience could use the build. `check` asks before anything is compiled."""
    site, audience = build.site, Audience.named(build.site.publish)
    texts = [
        str(build.layout.root.parent),
        build.toolchain.cc,
        *(site.modules.use if site.modules else ()),
        *build.shell.env.get("_LMFILES_", "").split(":"),
        *(from_setup or runtime.of_setup(build)).texts,
        *runtime.of_build(build, build.plan.folder).texts,
        *build.request.entry,
        *linked,
    ]
    named = {Path(entry) for text in texts for entry in text.split(":") if entry.startswith("/")}
    outside = sorted(path for path in named if not path.is_relative_to(build.layout.root))
    problems = list(dict.fromkeys(_objections(outside, audience, Path(build.caller.get("HOME") or "/"))))
    problems += [
        f"run_env.{name} looks like a secret" for name, value in site.run_env.items() if is_secret(name, value)
    ]
    problems += [f"{name} depends on $USER, and all would get yours" for name in runtime.personal(build)]
    if problems:
        fix = "change those in the profile, or keep the build private with --set publish=null"
        lines = [f"{audience.name} could not use this build, or should not:", *(f"  {each}" for each in problems), fix]
        raise Diagnosed("\n".join(lines))


def _objections(paths: Iterable[Path], audience: Audience, home: Path) -> Iterator[str]:
    for path in paths:
        if home != Path("/") and path.resolve().is_relative_to(home.resolve()):
            yield f"it needs {path}, which is in your home"
        elif obstacle := audience.obstacle(path):
            yield f"it needs {path}, but {obstacle} is closed to them"


def _publish(build: Build, folder: Path, audience: Audience, from_setup: Changes) -> None:
    workspace, layout = build.workspace, build.layout
    confirm(build, from_setup, _linked(folder))
    activation.write(build, folder, from_setup)
    for path in folder.glob("env/conda-meta/*"):  # a private channel's URL may hold a token
        if path.is_file() and (cleaned := redact(text := os.fsdecode(path.read_bytes()))) != text:
            files.write_text(path, cleaned)

    # A closed folder may have been all that kept the sources and the other builds private.
    is_closed = not all(audience.can_enter(each) for each in (layout.root, layout.builds))
    if is_closed:
        shared = (layout.builds, layout.modulefiles, *(layout.builds / name for name in workspace.audiences))
        still_used = (layout.mpi, layout.images) if workspace.audiences else ()
        for path in {*layout.root.iterdir(), *layout.builds.iterdir()} - {*shared, *still_used}:
            access.close(path)
        workspace.is_guarded = True
        os.umask(0o077)
    for each in filter(Path.exists, (layout.mpi, layout.images)):
        Audience.named(
            audience.name if set(workspace.audiences.values()) <= {audience.name} else access.EVERYONE
        ).admit(each)
    audience.admit(folder)
    for each in (layout.builds, layout.root):
        access.protect(each, let_pass=is_closed)
    workspace.audiences[folder.name] = audience.name
    workspace.save()
    recorded = sorted({*from_setup.prepended, *from_setup.appended, *from_setup.assigned})
    build.run.say(f"published to {audience.name}" + (f", with setup's {', '.join(recorded)}" if recorded else ""))


def _linked(folder: Path) -> Iterator[str]:
    """Where the build's own links and search paths lead."""
    packages = files.read_record(folder / MANIFEST)["packages"]
    for name in files.walk(folder):
        path = folder / name
        if path.is_symlink():
            yield os.path.realpath(path)
        elif ".so" in path.name and any(f"/site-packages/{each}/" in name for each in packages) and elf.is_elf(path):
            yield from elf.search_path(path) or ()
