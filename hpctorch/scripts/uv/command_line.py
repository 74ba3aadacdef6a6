"""Parses the arguments of a uv command, and derives the `uv sync` that it implies."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Iterable

from .program import Uv

# These commands sync and then use the environment. The others change the project and then sync.
SYNC_FIRST = ("sync", "run", "check")
SYNC_AFTERWARDS = ("add", "remove", "version")


@dataclass(frozen=True)
class CommandLine:
    command: str
    options: list[str]  # each as one word: --name or --name=value
    arguments: list[str]

    @property
    def words(self) -> list[str]:
        return [self.command, *self.options, *self.arguments]

    def has(self, *names: str) -> bool:
        return any(option.partition("=")[0] in names for option in self.options)

    def get(self, name: str, variable: str = "") -> str:
        """Return an option's value, or else the value of its environment variable."""
        for option in reversed(self.options):
            if option.startswith(f"{name}="):
                return option.partition("=")[2]
        return os.environ.get(variable, "")

    def select(self, names: Iterable[str]) -> list[str]:
        """Return those options that have one of these names."""
        return [option for option in self.options if option.partition("=")[0] in names]

    def drop(self, *names: str) -> CommandLine:
        unwanted = self.select(names)
        return replace(self, options=[option for option in self.options if option not in unwanted])

    def add(self, option: str) -> CommandLine:
        return replace(self, options=[*self.drop(option.partition("=")[0]).options, option])


def take_options(uv: Uv, command: list[str], words: list[str]) -> list[str]:
    """Remove a command's options from the start of `words`, and return them in their long form."""
    if not words or not words[0].startswith("-"):
        return []
    known = uv.list_options(*command)
    options = []
    while words and words[0].startswith("-") and words[0] not in ("-", "--"):
        word = words.pop(0)
        if word.startswith("--"):
            spelling, _, rest = word.partition("=")
            if spelling not in known:
                known[spelling] = uv.describe_unlisted_option(command, spelling)
        else:
            spelling, rest = word[:2], word[2:]
        name, takes_value = known.get(spelling, (word, False))
        if takes_value and not rest and words and not word.endswith("="):
            options.append(f"{name}={words.pop(0)}")
        elif word.startswith("--") or spelling not in known:
            options.append(word)
        elif takes_value:
            options.append(f"{name}={rest.lstrip('=')}")
        else:
            options.append(name)
            if rest:
                words.insert(0, f"-{rest}")
    return options


def parse_command_line(uv: Uv, given: list[str]) -> CommandLine | None:
    """Parse uv's arguments. Return None unless they have a command that can sync a project."""
    words = list(given)
    options = take_options(uv, [], words)
    if not words or words[0] not in (*SYNC_FIRST, *SYNC_AFTERWARDS):
        return None
    command = words.pop(0)
    options += take_options(uv, [command], words)
    arguments = []
    # Whatever follows the first argument of `uv run` belongs to the user's program.
    while words and command != "run" and words[0] != "--":
        arguments.append(words.pop(0))
        options += take_options(uv, [command], words)
    return CommandLine(command, options, [*arguments, *words])


def make_sync_command(uv: Uv, line: CommandLine) -> CommandLine:
    """Make the `uv sync` that a command would run by itself."""
    if line.command == "sync":
        return line
    if line.command in SYNC_AFTERWARDS:
        # Here --extra belongs to the added package, and the lock is new already.
        line = line.drop("--extra", "--output-format", "--upgrade", "--upgrade-package", "--index", "--default-index")
    sync = CommandLine("sync", uv.select_options("sync", line.options), [])
    if line.command == "add" and line.has("--optional"):
        sync = sync.add(f"--extra={line.get('--optional')}")
    if line.command == "remove":
        return sync.drop("--group")
    if line.has("--exact"):
        return sync
    return sync.add("--inexact")
