"""What a profile's `setup` lines do to a plain shell. The builder's own shell may already hold what they set."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from hpctorch.cluster import shell
from hpctorch.errors import BuildError
from hpctorch.plan.changes import Changes, is_search_path
from hpctorch.site.expand import references
from hpctorch.site.model import Site

WHO = ("USER", "LOGNAME")
_STRANGER = "someone-else"


@dataclass(frozen=True)
class SetupEffect:
    changes: Changes = field(default_factory=Changes)
    lasting: Mapping[str, str] = field(default_factory=dict)  # without secrets, and what differs on every run
    failure: str = ""  # in a plain shell; `changes` are then those to the builder's


def measure(site: Site, caller: Mapping[str, str], entered: shell.SiteShell) -> SetupEffect:
    if not site.setup:
        return SetupEffect()
    start, failure = _plain(site, caller), ""
    try:
        changes = Changes.of(shell.enter(site, start).from_setup)
    except BuildError as error:
        start, failure, changes = dict(caller), str(error), Changes.of(entered.from_setup)
    recorded = changes.recorded(site.publish_env)
    lasting = recorded.values
    if failure or any(value not in entered.env.get(name, "") for name, value in lasting.items()):
        again = Changes.of(shell.enter(site, start).from_setup).values
        lasting = {name: value for name, value in lasting.items() if again.get(name) == value}
    return SetupEffect(changes, {**lasting, **dict.fromkeys(recorded.unset, "unset")}, failure)


def personal(site: Site, caller: Mapping[str, str]) -> list[str]:
    """The variables that would be published, and that differ from user to user. Fails if `setup` does for another."""
    entered = shell.enter(site, {**_plain(site, caller), **dict.fromkeys(WHO, _STRANGER)})
    values = Changes.of(entered.from_setup).recorded(site.publish_env).values
    return [name for name, value in values.items() if _STRANGER in value]


def _plain(site: Site, caller: Mapping[str, str]) -> dict[str, str]:
    """A job's variables stay out, since its values are not those of the jobs that use the build."""
    named = {"HOME", "MODULESHOME", "MODULEPATH", *WHO, *references("\n".join(site.setup))}
    kept = [name for name in named if name in caller and not is_search_path(name) and not name.startswith("SLURM_")]
    return {**{name: caller[name] for name in kept}, "PATH": os.defpath}
