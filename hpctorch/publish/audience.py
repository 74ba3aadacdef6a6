"""Checks whether other users could use a build, and whether the build would give them anything private."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from hpctorch.cluster import setup_effect
from hpctorch.cluster.description import Host
from hpctorch.envs import prefixes
from hpctorch.errors import BuildError, Diagnosed
from hpctorch.publish.access import Audience
from hpctorch.publish.job_env import Build, make_job_changes
from hpctorch.secrets import is_secret
from hpctorch.site.expand import list_references
from hpctorch.system import elf, files


def check_audience_access(build: Build, audience: Audience, linked: Iterable[str] = ()) -> None:
    """Raise Diagnosed if the build needs a path that the audience cannot reach, or sets a private variable.

    The check step asks before anything is compiled, and publishing asks again with the finished build's links.
    """
    paths = _collect_needed_paths(build, linked)
    problems = list(_describe_unreachable_paths(build.host, paths, audience))
    problems += _describe_environment_problems(build.host)
    if not problems:
        return
    lines = [f"this build cannot be published to {audience.name}:"]
    lines += [f"  {problem}" for problem in dict.fromkeys(problems)]
    lines.append("Change these in the profile, or keep the build private with --set publish=null")
    raise Diagnosed("\n".join(lines))


def find_link_targets(build: Build, wheels: Iterable[str]) -> Iterator[str]:
    """Yield the targets of the build's symlinks, and the RPATH entries of the libraries of torch and these wheels."""
    for name in files.walk(build.folder):
        path = build.folder / name
        if path.is_symlink():
            yield os.path.realpath(path)
    built = {"torch", *(prefixes.parse_name(Path(wheel)) for wheel in wheels)}
    for info in prefixes.list_distributions(build.prefix):
        if prefixes.parse_name(info) not in built:
            continue
        # A package's libraries need not be in a folder of its name. flash-attn's is directly in site-packages.
        for name in prefixes.list_record_files(info, build.prefix):
            path = build.prefix / name
            if ".so" in path.name and elf.is_elf(path):
                yield from elf.read_rpath(path) or ()


def _collect_needed_paths(build: Build, linked: Iterable[str]) -> set[Path]:
    """Collect every absolute path that a job which uses the build may need."""
    host = build.host
    site = host.site
    texts = [str(host.layout.root.parent), host.toolchain.cc]
    if site.modules:
        texts += site.modules.use
    texts.append(host.shell.env.get("_LMFILES_", ""))
    texts += host.setup.changes.recorded(site.publish_env).values.values()
    texts += make_job_changes(build).values.values()
    texts += build.entry
    texts += linked
    paths = set()
    for text in texts:
        for entry in text.split(":"):
            if entry.startswith("/"):
                paths.add(Path(entry))
    return paths


def _describe_unreachable_paths(host: Host, paths: Iterable[Path], audience: Audience) -> Iterator[str]:
    """Yield a sentence for each path outside the workspace that is in the user's home, or closed to the audience."""
    home = Path(host.caller.get("HOME") or "/")
    for path in sorted(paths):
        if path.is_relative_to(host.layout.root):
            continue
        if home != Path("/") and path.resolve().is_relative_to(home.resolve()):
            yield f"it needs {path}, which is in your home directory"
            continue
        obstacle = audience.find_obstacle(path)
        if obstacle:
            yield f"it needs {path}, but the permissions of {obstacle} keep those users out"


def _describe_environment_problems(host: Host) -> Iterator[str]:
    """Yield a sentence for each variable that may be private, and for a `setup` that would fail for other users."""
    site = host.site
    for name, value in site.run_env.items():
        if is_secret(name, value) or any(secret in value for secret in host.list_secrets_in("run_env")):
            yield f"run_env.{name} looks like a secret"

    user_dependent = []
    for name, template in host.profile.tree.get("run_env", {}).items():
        if set(list_references(template)) & set(setup_effect.USER_NAME_VARIABLES):
            user_dependent.append(name)
    if host.setup.failure:
        yield f"setup must work in a plain shell, so that hpctorch can tell what it sets, but {host.setup.failure}"
    elif site.setup:
        try:
            user_dependent += setup_effect.find_user_dependent_variables(site, host.caller)
        except BuildError as error:
            yield f"setup must not depend on who runs it, but with another $USER {error}"
    for name in user_dependent:
        yield f"{name} depends on $USER, so every user would get your value"

    for name in host.setup.changes.undecided(site.publish_env):
        yield f"setup sets {name}, which may be private; add it to publish_env.allow, or to publish_env.omit"
