"""Expands `$VAR`, `${VAR}`, `~` and `$$` in a profile's text."""

import os
import re
from collections.abc import Mapping

# A name in braces may have a hyphen, since a name can be made from an account, as in ${PROJECT_${account}}.
_REFERENCE = re.compile(r"\$(?:\$|\{([A-Za-z_][\w-]*)\}|([A-Za-z_]\w*))", re.ASCII)


class UnsetVariable(Exception):
    """A template refers to a variable that is not set. The argument is the variable's name."""


def escape(text: str) -> str:
    """Double each `$` in a text, so that expanding gives it back. A leading `~` is not protected from expansion."""
    return text.replace("$", "$$")


def list_references(template: str) -> list[str]:
    """List the names of the variables that a template refers to."""
    return [braced or bare for braced, bare in _REFERENCE.findall(template) if braced or bare]


def substitute(template: str, values: Mapping[str, str]) -> str:
    """Fill in only the given names. The result is still a template, in which their values stay text."""

    def replace(found: re.Match[str]) -> str:
        name = found[1] or found[2]
        if name in values:
            return escape(values[name])
        return found[0]

    return _REFERENCE.sub(replace, template)


def expand(template: str, variables: Mapping[str, str], *, strict: bool = True) -> str:
    """Turn a template into the final text. An unset variable raises if `strict`, and else stays as it was written."""

    def replace(found: re.Match[str]) -> str:
        name = found[1] or found[2]
        if name is None:
            return "$"
        if strict and name not in variables:
            raise UnsetVariable(name)
        return variables.get(name, found[0])

    return _REFERENCE.sub(replace, _expand_tilde(template, variables))


def _expand_tilde(template: str, variables: Mapping[str, str]) -> str:
    """Replace a leading `~` or `~user` with the home folder. The result is still a template."""
    if not template.startswith("~"):
        return template
    head, slash, rest = template.partition("/")
    if head == "~" and "HOME" in variables:
        return escape(variables["HOME"]) + slash + rest
    return escape(os.path.expanduser(head)) + slash + rest
