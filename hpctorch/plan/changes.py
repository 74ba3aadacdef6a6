"""Changes to environment variables, as data for activate.sh, for the modulefiles and for a build's id."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Optional

from hpctorch.plan.variables import omit_variables, select_variables
from hpctorch.secrets import is_secret
from hpctorch.site.settings import PublishEnv

# Each variable's value before and after, or None where it is not set.
Effect = Mapping[str, tuple[Optional[str], Optional[str]]]


@dataclass
class Changes:
    """Changes to environment variables, which apply in the order of the fields."""

    unset: list[str] = field(default_factory=list)
    prepended: dict[str, list[str]] = field(default_factory=dict)
    appended: dict[str, list[str]] = field(default_factory=dict)
    assigned: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, effect: Effect) -> Changes:
        """Derive the changes from an effect, leaving out variables that only a compile or the shell itself reads."""
        changes = cls()
        for name in omit_variables(dict.fromkeys(effect, ""), "shaping", "shell_state"):
            before, after = effect[name]
            if after is None:
                changes.unset.append(name)
            elif _lists_paths(name, before, after):
                changes._extend(name, (before or "").split(":"), after.split(":"))
            else:
                changes.assigned[name] = after
        return changes

    def _extend(self, name: str, old: list[str], new: list[str]) -> None:
        """Record a search path's new entries: as prepended up to the first old entry, and as appended after it."""
        is_past_old_entry = False
        prepended = []
        appended = []
        for entry in new:
            if not entry:
                continue
            if entry in old:
                is_past_old_entry = True
            elif is_past_old_entry:
                appended.append(entry)
            else:
                prepended.append(entry)
        if prepended:
            self.prepended[name] = prepended
        if appended:
            self.appended[name] = appended

    @property
    def values(self) -> dict[str, str]:
        """Return the text that each variable gains."""
        gained = {}
        for name in self._path_names:
            gained[name] = ":".join([*self.prepended.get(name, ()), *self.appended.get(name, ())])
        gained.update(self.assigned)
        return gained

    @property
    def _path_names(self) -> list[str]:
        return list({**self.prepended, **self.appended})

    def drop_variables(self, names: Collection[str]) -> Changes:
        """Return a copy that does not touch the given variables."""
        return Changes(
            [name for name in self.unset if name not in names],
            {name: entries for name, entries in self.prepended.items() if name not in names},
            {name: entries for name, entries in self.appended.items() if name not in names},
            {name: value for name, value in self.assigned.items() if name not in names},
        )

    def recorded(self, rules: PublishEnv) -> Changes:
        """Select the changes of `setup` that a modulefile repeats. A secret must be allowed by its full name."""
        omitted = [name for name in (*self.values, *self.unset) if _matches_any(name, rules.omit)]
        secret = [name for name, value in self.values.items() if is_secret(name, value) and name not in rules.allow]
        return self.drop_variables({*omitted, *secret})

    def undecided(self, rules: PublishEnv) -> list[str]:
        """List the variables that might be private, and that the profile neither allows nor omits."""
        values = self.values
        harmless = set(select_variables(values, "search_paths", "toolchain", "fabric"))
        for name in self._path_names:
            if all(entry.startswith("/") for entry in values[name].split(":")):
                harmless.add(name)

        names = []
        for name, value in sorted(values.items()):
            if name in rules.allow or _matches_any(name, rules.omit):
                continue
            may_be_published = name in harmless or _matches_any(name, rules.allow)
            if is_secret(name, value) or not may_be_published:
                names.append(name)
        return names


def get_path_separator(name: str) -> str:
    """Return what stands between the entries of a variable that lists paths."""
    if name == "UV_CONSTRAINT":
        return " "
    return ":"


def is_search_path(name: str) -> bool:
    return name == "MANPATH" or bool(select_variables({name: ""}, "search_paths"))


def _lists_paths(name: str, before: str | None, after: str) -> bool:
    """Tell a list of paths from a single value. A name that ends in PATH may hold one folder, as CUDA_PATH does."""
    if is_search_path(name):
        return True
    if not name.endswith("PATH") or "://" in after:
        return False
    return bool(before) or ":" in after


def _matches_any(name: str, patterns: Collection[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
