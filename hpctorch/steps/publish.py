"""Makes a verified build ready for its users: its modulefiles and, if the profile says so, access for others."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from shlex import quote

from hpctorch.errors import BuildError, Diagnosed
from hpctorch.host import access, elf, files, setup_effect
from hpctorch.host.access import Audience
from hpctorch.plan.changes import Changes
from hpctorch.secrets import is_secret, redact
from hpctorch.site.expand import references
from hpctorch.steps import activation, manifest, modulefiles, runtime
from hpctorch.steps.context import Build
from hpctorch.workspace import standing
from hpctorch.workspace.manifest import Manifest
from hpctorch.workspace.state import Workspace


def is_served(build: Build, build_id: str) -> bool:
    folder, wanted = build.layout.builds / build_id, build.site.publish
    return modulefiles.exist(folder) and wanted in ("", build.workspace.audiences.get(build_id))


def serve(build: Build, build_id: str, *, afresh: bool = False) -> None:
    """And make it the current one."""
    workspace, folder = build.workspace, build.layout.builds / build_id
    if afresh or not is_served(build, build_id):
        from_setup = build.setup.changes.recorded(build.site.publish_env)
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
    summary += modulefiles.GPU_CAVEAT if Manifest.read(folder).awaits_gpu else ""
    python = runtime.prefix_of(build, folder) / "bin/python"
    if site.container:
        script = f'#!/bin/sh\nexec {quote(str(folder / activation.RUN_SCRIPT))} python "$@"\n'
        files.write_text(folder / "bin/python", script, 0o777)
        outside = Changes(prepended={"PATH": [str(folder / "bin")]}, assigned=dict(site.run_env))
        return modulefiles.Module(summary, python, (), (), (), [outside])
    return modulefiles.Module(
        summary,
        python,
        folders=site.modules.use if site.modules else (),
        needs=build.shell.modules,
        python_path=list(filter(None, build.shell.python_path.split(":"))),
        changes=[from_setup, runtime.of_build(build, folder)],
    )


def confirm(build: Build, linked: Iterable[str] = ()) -> None:
    """That the profile's audience could use the build. `check` asks before anything is compiled."""
    site, audience = build.site, Audience.named(build.site.publish)
    texts = [
        str(build.layout.root.parent),
        build.toolchain.cc,
        *(site.modules.use if site.modules else ()),
        *build.shell.env.get("_LMFILES_", "").split(":"),
        *build.setup.changes.recorded(site.publish_env).values.values(),
        *runtime.of_build(build, build.plan.folder).values.values(),
        *build.request.entry,
        *linked,
    ]
    named = {Path(entry) for text in texts for entry in text.split(":") if entry.startswith("/")}
    outside = sorted(path for path in named if not path.is_relative_to(build.layout.root))
    problems = list(dict.fromkeys(_objections(outside, audience, Path(build.caller.get("HOME") or "/"))))
    problems += _private_variables(build)
    if problems:
        fix = "change those in the profile, or keep the build private with --set publish=null"
        lines = [f"{audience.name} could not use this build, or should not:", *(f"  {each}" for each in problems), fix]
        raise Diagnosed("\n".join(lines))


def _private_variables(build: Build) -> Iterator[str]:
    site, templates = build.site, build.request.profile.tree.get("run_env", {})
    personal = [name for name, template in templates.items() if set(references(template)) & set(setup_effect.WHO)]
    known = build.request.profile.secret_values(build.variables, "run_env")
    for name, value in site.run_env.items():
        if is_secret(name, value) or any(secret in value for secret in known):
            yield f"run_env.{name} looks like a secret"
    if build.setup.failure:
        yield f"setup must work in a plain shell, so that hpctorch can tell what it sets, but {build.setup.failure}"
    elif site.setup:
        try:
            personal += setup_effect.personal(site, build.caller)
        except BuildError as error:
            yield f"setup must not depend on who runs it, but with another $USER {error}"
    for name in personal:
        yield f"{name} depends on $USER, and all would get yours"
    for name in build.setup.changes.undecided(site.publish_env):
        yield f"setup sets {name}, which may be private; add it to publish_env.allow, or to publish_env.omit"


def _objections(paths: Iterable[Path], audience: Audience, home: Path) -> Iterator[str]:
    for path in paths:
        if home != Path("/") and path.resolve().is_relative_to(home.resolve()):
            yield f"it needs {path}, which is in your home"
        elif obstacle := audience.obstacle(path):
            yield f"it needs {path}, but {obstacle} is closed to them"


def _publish(build: Build, folder: Path, audience: Audience, from_setup: Changes) -> None:
    workspace, layout = build.workspace, build.layout
    if Manifest.read(folder).awaits_gpu:
        raise Diagnosed(
            f"build {folder.name} {standing.NO_GPU_YET}, and cannot be published until it has.\n"
            f"On a node with a GPU, run: {standing.verify_command(folder)}\nThen run this command again."
        )
    confirm(build, _linked(folder))
    manifest.for_others(build, Manifest.read(folder)).write(folder)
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
    recorded = sorted(from_setup.values)
    build.run.say(f"published to {audience.name}" + (f", with setup's {', '.join(recorded)}" if recorded else ""))


def _linked(folder: Path) -> Iterator[str]:
    """Where the build's own links and search paths lead."""
    packages = Manifest.read(folder).packages
    for name in files.walk(folder):
        path = folder / name
        if path.is_symlink():
            yield os.path.realpath(path)
        elif ".so" in path.name and any(f"/site-packages/{each}/" in name for each in packages) and elf.is_elf(path):
            yield from elf.search_path(path) or ()
