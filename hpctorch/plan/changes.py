"""Changes to environment variables, as data for activate.sh, for the modulefiles and for a build's id."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Optional

from hpctorch.plan.variables import matching, without
from hpctorch.secrets import is_secret
from hpctorch.site.model import PublishEnv

# Each variable's value before and after, or None where it is not set.
Effect = Mapping[str, tuple[Optional[str], Optional[str]]]


@dataclass
class Changes:
    """They apply in this order."""

    unset: list[str] = field(default_factory=list)
    prepended: dict[str, list[str]] = field(default_factory=dict)
    appended: dict[str, list[str]] = field(default_factory=dict)
    assigned: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, effect: Effect) -> Changes:
        """Without what only a compile or the shell itself reads."""
        changes = cls()
        for name in without(dict.fromkeys(effect, ""), "shaping", "shell_state"):
            before, after = effect[name]
            if after is None:
                changes.unset.append(name)
            elif is_search_path(name) or (name.endswith("PATH") and (before or ":" in after) and "://" not in after):
                changes._extend(name, (before or "").split(":"), after.split(":"))
            else:
                changes.assigned[name] = after  # CUDA_PATH too
        return changes

    def _extend(self, name: str, old: list[str], new: list[str]) -> None:
        first = next((place for place, entry in enumerate(new) if entry and entry in old), len(new))
        for target, entries in ((self.prepended, new[:first]), (self.appended, new[first:])):
            if added := [entry for entry in entries if entry and entry not in old]:
                target[name] = added

    @property
    def values(self) -> dict[str, str]:
        """What each variable gains."""
        paths = {name: [*self.prepended.get(name, ()), *self.appended.get(name, ())] for name in self._paths}
        return {**{name: ":".join(entries) for name, entries in paths.items()}, **self.assigned}

    @property
    def _paths(self) -> list[str]:
        return list({**self.prepended, **self.appended})

    def leaving_out(self, names: Collection[str]) -> Changes:
        return Changes(
            [name for name in self.unset if name not in names],
            {name: entries for name, entries in self.prepended.items() if name not in names},
            {name: entries for name, entries in self.appended.items() if name not in names},
            {name: value for name, value in self.assigned.items() if name not in names},
        )

    def recorded(self, rules: PublishEnv) -> Changes:
        """What a modulefile repeats of `setup`. A secret is left out unless it is allowed by its full name."""
        omitted = [name for name in (*self.values, *self.unset) if _is_among(name, rules.omit)]
        secret = [name for name, value in self.values.items() if is_secret(name, value) and name not in rules.allow]
        return self.leaving_out({*omitted, *secret})

    def undecided(self, rules: PublishEnv) -> list[str]:
        """The variables that might be private, and that the profile neither allows nor omits."""
        known = matching(self.values, "search_paths", "toolchain", "fabric")
        paths = [name for name in self._paths if all(entry[0] == "/" for entry in self.values[name].split(":"))]
        return [
            name
            for name, value in sorted(self.values.items())
            if name not in rules.allow and not _is_among(name, rules.omit)
            if is_secret(name, value) or not (name in known or name in paths or _is_among(name, rules.allow))
        ]


def separator_of(name: str) -> str:
    """Return what stands between the entries of a variable that lists paths."""
    return " " if name == "UV_CONSTRAINT" else ":"


def is_search_path(name: str) -> bool:
    return name == "MANPATH" or bool(matching({name: ""}, "search_paths"))


def _is_among(name: str, patterns: Collection[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
