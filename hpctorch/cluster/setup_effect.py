"""What a profile's `setup` lines do to a plain shell. The builder's shell may already hold what they set."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from hpctorch.cluster import shell
from hpctorch.errors import BuildError
from hpctorch.plan.changes import Changes, is_search_path
from hpctorch.site.expand import list_references
from hpctorch.site.model import Site

USER_NAME_VARIABLES = ("USER", "LOGNAME")
_OTHER_USER = "someone-else"


@dataclass(frozen=True)
class SetupEffect:
    changes: Changes = field(default_factory=Changes)
    # The variables that `setup` sets or unsets, without secrets and without values that differ on every run.
    lasting: Mapping[str, str] = field(default_factory=dict)
    # The error, if `setup` fails in a plain shell. `changes` then holds the changes to the builder's shell.
    failure: str = ""


def measure(site: Site, caller: Mapping[str, str], entered: shell.SiteShell) -> SetupEffect:
    """Run `setup` in a plain shell and record what it changes. `entered` is the builder's shell after `setup`."""
    if not site.setup:
        return SetupEffect()
    start_env = _make_plain_environment(site, caller)
    failure = ""
    try:
        changes = Changes.of(shell.load_site_environment(site, start_env).from_setup)
    except BuildError as error:
        start_env = dict(caller)
        failure = str(error)
        changes = Changes.of(entered.from_setup)
    recorded = changes.recorded(site.publish_env)
    stable = recorded.values
    differs_from_builder = any(value not in entered.env.get(name, "") for name, value in stable.items())
    if failure or differs_from_builder:
        # A second run shows which values differ on every run.
        second_run = Changes.of(shell.load_site_environment(site, start_env).from_setup).values
        stable = {name: value for name, value in stable.items() if second_run.get(name) == value}
    unset = dict.fromkeys(recorded.unset, "unset")
    return SetupEffect(changes, {**stable, **unset}, failure)


def find_user_dependent_variables(site: Site, caller: Mapping[str, str]) -> list[str]:
    """List the variables from `setup` that would be published, and whose values differ from user to user.

    Raise BuildError if `setup` fails under another user's name.
    """
    env = _make_plain_environment(site, caller)
    for name in USER_NAME_VARIABLES:
        env[name] = _OTHER_USER
    changes = Changes.of(shell.load_site_environment(site, env).from_setup)
    published = changes.recorded(site.publish_env).values
    return [name for name, value in published.items() if _OTHER_USER in value]


def _make_plain_environment(site: Site, caller: Mapping[str, str]) -> dict[str, str]:
    """Make a minimal environment that holds only the basic variables and the variables that `setup` refers to.

    A job's variables stay out, since their values are not those of the jobs that will use the build.
    """
    wanted = {"HOME", "MODULESHOME", "MODULEPATH", *USER_NAME_VARIABLES, *list_references("\n".join(site.setup))}
    env = {}
    for name in wanted:
        if name in caller and not is_search_path(name) and not name.startswith("SLURM_"):
            env[name] = caller[name]
    env["PATH"] = os.defpath
    return env
