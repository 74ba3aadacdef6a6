"""Whether other users could use a build, and whether it would give them anything private."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from hpctorch.cluster import setup_effect
from hpctorch.cluster.description import Host
from hpctorch.errors import BuildError, Diagnosed
from hpctorch.publish.access import Audience
from hpctorch.publish.job_env import Build, changes_for
from hpctorch.secrets import is_secret
from hpctorch.site.expand import references
from hpctorch.system import elf, files


def check_audience_access(build: Build, audience: Audience, linked: Iterable[str] = ()) -> None:
    """The check step asks before anything is compiled, and publishing asks again with the finished build's links."""
    host, site = build.host, build.host.site
    texts = [
        str(host.layout.root.parent),
        host.toolchain.cc,
        *(site.modules.use if site.modules else ()),
        *host.shell.env.get("_LMFILES_", "").split(":"),
        *host.setup.changes.recorded(site.publish_env).values.values(),
        *changes_for(build).values.values(),
        *build.entry,
        *linked,
    ]
    problems = dict.fromkeys([*_unreachable(host, texts, audience), *_private_variables(host)])
    if lines := [f"  {each}" for each in problems]:
        fix = "Change these in the profile, or keep the build private with --set publish=null"
        raise Diagnosed("\n".join([f"this build cannot be published to {audience.name}:", *lines, fix]))


def links_of(build: Build) -> Iterator[str]:
    """Where the build's own symlinks and RPATHs lead."""
    modules = [package.replace("-", "_") for package in {"torch", *build.plan.packages}]
    for name in files.walk(build.folder):
        path = build.folder / name
        if path.is_symlink():
            yield os.path.realpath(path)
        elif ".so" in path.name and any(f"/site-packages/{each}/" in name for each in modules):
            yield from (elf.is_elf(path) and elf.search_path(path)) or ()


def _unreachable(host: Host, texts: Iterable[str], audience: Audience) -> Iterator[str]:
    home = Path(host.caller.get("HOME") or "/")
    named = {Path(entry) for text in texts for entry in text.split(":") if entry.startswith("/")}
    for path in sorted(path for path in named if not path.is_relative_to(host.layout.root)):
        if home != Path("/") and path.resolve().is_relative_to(home.resolve()):
            yield f"it needs {path}, which is in your home directory"
        elif obstacle := audience.obstacle(path):
            yield f"it needs {path}, but the permissions of {obstacle} keep those users out"


def _private_variables(host: Host) -> Iterator[str]:
    site, templates = host.site, host.profile.tree.get("run_env", {})
    personal = [name for name, template in templates.items() if set(references(template)) & set(setup_effect.WHO)]
    for name, value in site.run_env.items():
        if is_secret(name, value) or any(secret in value for secret in host.secrets_in("run_env")):
            yield f"run_env.{name} looks like a secret"
    if host.setup.failure:
        yield f"setup must work in a plain shell, so that hpctorch can tell what it sets, but {host.setup.failure}"
    elif site.setup:
        try:
            personal += setup_effect.personal(site, host.caller)
        except BuildError as error:
            yield f"setup must not depend on who runs it, but with another $USER {error}"
    for name in personal:
        yield f"{name} depends on $USER, so every user would get your value"
    for name in host.setup.changes.undecided(site.publish_env):
        yield f"setup sets {name}, which may be private; add it to publish_env.allow, or to publish_env.omit"
