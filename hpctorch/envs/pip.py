"""Everything that hpctorch takes from a package index, it takes through the environment's own pip.

So pip alone reads pip's settings, talks to the index and checks the hashes, exactly as it does for `pip install`.
hpctorch's own options go on the command line, where pip adds them to those settings instead of replacing any.
"""

from __future__ import annotations

import json
import re
import shlex
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Callable
from urllib.parse import unquote, urlsplit

from hpctorch.errors import BuildError, CommandFailed
from hpctorch.plan import pip
from hpctorch.secrets import redact
from hpctorch.site.schema import is_url
from hpctorch.system import files
from hpctorch.system.executor import Executor
from hpctorch.text import indent_last_lines

# The lines of pip's output that hpctorch reads.
_NOT_FOUND = re.compile(r"No matching distribution found for (.+?)(?: \(from .*)?$", re.MULTILINE)
_NOT_FETCHED = re.compile(r"Could not fetch URL (\S+?):? (.*) - skipping")
_WHEEL_LINK = re.compile(r"(?:Found link|Skipping link: .*:) (\w+://\S+?\.whl)\b")
_BAD_DOWNLOAD = re.compile(r"DO NOT MATCH THE HASHES|Wheel .* is invalid|BadZipFile|IncompleteRead")
_YANKED = re.compile(r"is a yanked version: ('\S+' candidate \(version \S+)")
# This runs pip with another program in Python's place, so that pip cannot run any package's code.
_WITHOUT_PYTHON = "import runpy, sys; sys.executable = sys.argv.pop(1); runpy.run_module('pip', run_name='__main__')"


class PipFailed(CommandFailed):
    """pip has failed. `output` is what it printed."""

    def __init__(self, message: str, output: str) -> None:
        super().__init__(message)
        self.output = output

    @property
    def missing(self) -> str | None:
        """Return the requirement that no index could meet, if that was the reason."""
        found = _NOT_FOUND.search(self.output)
        if found is None:
            return None
        return found[1].strip()

    @property
    def has_lost_contact(self) -> bool:
        """Tell whether an index did not answer, so that pip may have missed what it has."""
        return "Retrying" in self.output or bool(_NOT_FETCHED.search(self.output))


@dataclass(frozen=True)
class Listing:
    """What the indexes have of one release."""

    # The name of each wheel, for any platform, with the names of the folders that have it.
    wheels: dict[str, set[str]]
    # Why an index could not be asked. It is no problem if an index answers that it lacks the package.
    problems: list[str]


@dataclass(frozen=True)
class Pip:
    executor: Executor
    prefix: str
    cache: Path
    say: Callable[[str], None]
    options: Sequence[str] = ()

    def restrict_to(self, place: str) -> Pip:
        """Return a pip that searches only one index or folder. Variables keep a password off the command line."""
        # pip ignores an empty variable, but reads a space as an empty list.
        variables = {"PIP_EXTRA_INDEX_URL": " ", "PIP_FIND_LINKS": " "}
        if is_url(place):
            variables.update(PIP_INDEX_URL=place, PIP_NO_INDEX="0")
        else:
            variables.update(PIP_FIND_LINKS=Path(place).as_uri(), PIP_NO_INDEX="1")
        return self.with_env(variables)

    def with_env(self, variables: Mapping[str, str]) -> Pip:
        return replace(self, executor=self.executor.with_env(variables))

    def constrain(self, path: Path, lines: Iterable[str]) -> Pip:
        """Return a pip that also obeys these constraints, which are written to `path`."""
        files.write_text(path, "".join(f"{line}\n" for line in lines), files.PRIVATE)
        return replace(self, options=[*self.options, f"--constraint={path.as_uri()}"])

    def with_stub_distributions(self, folder: Path, versions: Mapping[str, str]) -> Pip:
        """Return a pip that takes these packages for installed, and so fetches neither them nor their requirements."""
        files.remove(folder)
        for name, version in versions.items():
            metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version or 999}\n"
            files.write_text(folder / f"{name.replace('-', '_')}-{version or 999}.dist-info/METADATA", metadata)
        pins = [f"{name}=={version}" for name, version in versions.items() if version]
        pinned = self.constrain(folder / "pins.txt", pins).with_env({"PYTHONPATH": str(folder)})
        # The index has only wheels of these two, so this refuses one that the build does not make.
        return replace(pinned, options=[*pinned.options, "--no-binary=torch,torchvision"])

    def list_wheels(self, name: str, version: str) -> Listing:
        """List a release's wheels, without downloading any. pip names them all when it is asked for the impossible."""
        impossible = f"{name}=={version},!={version}"
        command = self._make_command("install", "--dry-run", "--ignore-installed", "--no-deps", "-vv", impossible)
        output = self._get_executor().capture(*command, timeout=None).text
        wheels: dict[str, set[str]] = {}
        for url in _WHEEL_LINK.findall(output):
            path = Path(unquote(urlsplit(url).path))
            if re.match(rf"{name}-{re.escape(version)}[-+]", path.name):
                wheels.setdefault(path.name, set()).add(path.parent.name)
        problems = []
        for url, reason in _NOT_FETCHED.findall(output):
            if not reason.startswith("404"):
                problems.append(redact(f"{urlsplit(url).hostname or url} could not be asked: {reason}"))
        if not re.search(r"No matching distribution|ResolutionImpossible", output):
            problems.append(redact(f"pip failed: {indent_last_lines(output, 3)}"))
        return Listing(wheels, problems)

    def install(self, requirements: Sequence[str], *options: str) -> list[dict[str, Any]]:
        """Run `pip install`, and return the items of its report. Raise PipFailed if it fails."""
        with tempfile.TemporaryDirectory(dir=self.executor.env.get("TMPDIR")) as scratch:
            report = Path(scratch, "report.json")
            self.run("install", requirements, "--no-user", "--no-warn-script-location", f"--report={report}", *options)
            items: list[dict[str, Any]] = json.loads(report.read_bytes())["install"]
        return items

    def run(self, command: str, requirements: Sequence[str], *options: str) -> None:
        """Run a command of pip on some requirements. Raise PipFailed if it fails."""
        try:
            self._run_once(command, requirements, options)
        except PipFailed as failure:
            cached = list((self.cache / "pip").glob("http*"))
            if not cached or not _BAD_DOWNLOAD.search(failure.output):
                raise
            self.say("a download does not match its hash, so pip's cache is emptied and pip runs once more")
            for folder in cached:
                files.remove(folder)
            self._run_once(command, requirements, options)

    def download_source(self, requirement: str, folder: Path) -> None:
        """Unpack a package's source release into a folder, without running any of its code.

        pip has no command for that. So a script takes Python's place, and copies the sources when pip calls it there.
        """
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            copy = Path(scratch, "copy")
            script = Path(scratch, "copy-sources")
            target = shlex.quote(str(copy))
            files.write_text(script, f"#!/bin/sh\ncp -RP . {target}.part && mv {target}.part {target}\nexit 1\n", 0o700)
            options = ["--ignore-installed", "--no-deps", "--no-binary=:all:", "--no-build-isolation", "--no-cache-dir"]
            wanted = self._write_requirements(scratch, [requirement])
            python, _, _, *arguments = self._make_command("install", *options, f"--target={scratch}/unused", wanted)
            answer = self._get_executor().capture(python, "-c", _WITHOUT_PYTHON, script, *arguments, timeout=None)
            if not copy.is_dir():
                raise BuildError(redact(self._explain_missing_source(requirement, PipFailed("", answer.text))))
            self._warn_of_yanked_releases(answer.text)
            files.remove(folder)
            copy.rename(folder)

    def _explain_missing_source(self, requirement: str, failure: PipFailed) -> str:
        if failure.missing and not failure.has_lost_contact:
            problems = self.list_wheels(re.split(r"[^\w.-]", requirement)[0], "0").problems
            advice = problems or ["A package that needs no compiling belongs in conda.pip."]
            return "\n".join([f"pip's indexes have no source release of {requirement}.", *advice])
        return f"cannot download {requirement}:\n{indent_last_lines(failure.output)}"

    def _run_once(self, command: str, requirements: Sequence[str], options: Sequence[str]) -> None:
        lines: list[str] = []
        with tempfile.TemporaryDirectory(dir=self.executor.env.get("TMPDIR")) as scratch:
            wanted = self._write_requirements(scratch, requirements)
            try:
                self._get_executor().run(self._make_command(command, *options, wanted), on_line=lines.append)
            except CommandFailed as error:
                raise PipFailed(str(error), "\n".join(lines)) from None
        self._warn_of_yanked_releases("\n".join(lines))

    def _warn_of_yanked_releases(self, output: str) -> None:
        for candidate in dict.fromkeys(_YANKED.findall(output)):
            release = candidate.replace("'", "").replace("candidate (version ", "")
            self.say(f"warning: {release} has been yanked from the index, and is taken only because it is pinned")

    def _write_requirements(self, folder: str, requirements: Sequence[str]) -> str:
        """Write a requirements file, because others can read a command line. Return the option that names it."""
        path = Path(folder, "requirements.txt")
        files.write_text(path, "".join(f"{line}\n" for line in requirements), files.PRIVATE)
        return f"--requirement={path}"

    def _make_command(self, command: str, *arguments: str) -> list[str]:
        return pip.make_online_command(self.prefix, self.cache, command, *self.options, *arguments)

    def _get_executor(self) -> Executor:
        # A conda environment does not count as a virtualenv, and pip must neither prompt nor wrap its lines.
        variables = {"PIP_REQUIRE_VIRTUALENV": "0", "PIP_NO_INPUT": "1", "PIP_QUIET": "0", "COLUMNS": "10000"}
        if "SLURM_JOB_ID" in self.executor.env:
            # A compute node may have no network, and must then give up within a minute.
            variables.update(PIP_RETRIES="1", PIP_DEFAULT_TIMEOUT="20")
        return self.executor.with_env(variables)
