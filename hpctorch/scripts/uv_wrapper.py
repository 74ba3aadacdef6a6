"""Stands in front of uv while a build is active, so that a uv project runs on the build's torch.

uv has no setting that keeps a locked package out of one machine's environment, only the option --no-install-package of
`uv sync`. So each command that would sync runs with --no-sync, and this script syncs for it. pyproject.toml and uv.lock
stay as they would be on any other machine. hpctorch copies this file into a build and into each of its venvs.
"""

from __future__ import annotations

import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Iterable, NoReturn

# hpctorch fills these in from data/packages.yaml.
TIED_TO_TORCH: list[str] = []
COMPANIONS: list[str] = []

FILE_NAME = "hpctorch-uv.py"
PIP_PINS = "built-for-this-cluster.txt"
UV_PINS = "built-for-this-cluster.uv.txt"
GUARD = "_hpctorch_guard"
BUILD_LINK = "hpctorch-build"
INSTALLER = "hpctorch\n"
# Nothing requires the backend, and torch must find its entry point in the build.
UNLISTED = "hpctorch-mpi"

# These commands sync and then use the environment. The others change the project and then sync.
SYNC_FIRST = ("sync", "run", "check")
SYNC_AFTERWARDS = ("add", "remove", "version")
# With one of these options, uv does not touch a project's environment.
NO_ENVIRONMENT = ("--help", "--script", "--gui-script", "--no-project", "--isolated")
LEAVE_THE_LOCK = ("--locked", "--frozen", "--no-sync", "--check", "--dry-run")

_OPTION_IN_HELP = re.compile(r"^  (?:(-\w), |    )(--[\w-]+)( <)?", re.MULTILINE)
_VALUE_IS_REQUIRED = re.compile(r"a value is required for '(--[\w-]+)")
# The build's Python may be older than tomllib, and uv always writes its lock in this form.
_NAME_AND_VERSION = re.compile(r'name = "(.+)"\n(?:version = "(.+)")?')
_DEPENDENCY = re.compile(r'\{ name = "([^"]+)"')


def fail(message: str) -> NoReturn:
    print(f"hpctorch: {message}", file=sys.stderr)
    sys.exit(2)


def warn(message: str) -> None:
    print(f"hpctorch: warning: {message}", file=sys.stderr)


class Uv:
    """The real uv."""

    def __init__(self) -> None:
        folders = [folder for folder in os.get_exec_path() if not Path(folder, FILE_NAME).exists()]
        # hpctorch is installed with a uv, which serves a user who has none.
        hpctorch = shutil.which("hpctorch")
        if hpctorch:
            folders.append(str(Path(hpctorch).resolve().parent))
        program = shutil.which("uv", path=os.pathsep.join(folders))
        if program is None:
            print("uv: command not found; install it with `pip install uv`", file=sys.stderr)
            sys.exit(127)
        self.program = program

    def hand_over(self, words: list[str]) -> NoReturn:
        """Replace this process with uv."""
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and uv's children would inherit that
        os.execv(self.program, [self.program, *words])

    def run(self, words: list[str]) -> None:
        """Run uv, and exit with its status if it fails."""
        status = subprocess.call([self.program, *words], close_fds=False)
        if status:
            sys.exit(status)

    def ask(self, *words: str) -> subprocess.CompletedProcess[str]:
        """Run uv, and capture its output without colours."""
        env = {**os.environ, "NO_COLOR": "1"}
        return subprocess.run([self.program, *words], capture_output=True, text=True, check=False, env=env)

    def list_options(self, *command: str) -> dict[str, tuple[str, bool]]:
        """Map each spelling of a command's options to the long one, and to whether the option takes a value."""
        options = {}
        for short, name, value in _OPTION_IN_HELP.findall(self.ask(*command, "--help").stdout):
            options[name] = (name, bool(value))
            options[short or name] = (name, bool(value))
        return options

    def describe_unlisted_option(self, command: list[str], spelling: str) -> tuple[str, bool]:
        """Return the name of an option that the help leaves out, such as an alias, and whether it takes a value."""
        complaint = _VALUE_IS_REQUIRED.search(self.ask(*command, spelling, "--help").stderr)
        if complaint:
            return complaint[1], True
        return spelling, False

    def select_options(self, command: str, options: list[str]) -> list[str]:
        """Select the options that a command takes: those in its help, and uv's unlisted global ones."""
        listed = self.list_options(command)
        selected = []
        for option in options:
            if option.partition("=")[0] in listed or self.ask(option, "help").returncode == 0:
                selected.append(option)
        return selected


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


def find_project(uv: Uv, line: CommandLine) -> Path | None:
    """Find the root of the project's workspace, where uv.lock belongs. Return None unless uv manages a project."""
    answer = uv.ask("workspace", "dir", *line.select(["--directory", "--project"]))
    if answer.returncode == 0:
        return Path(answer.stdout.rstrip("\n"))
    if "marked as unmanaged" in answer.stderr:
        return None

    # An older uv lacks that command.
    start = Path(line.get("--directory", "UV_WORKING_DIR"), line.get("--project", "UV_PROJECT")).resolve()
    projects = [folder for folder in (start, *start.parents) if (folder / "pyproject.toml").is_file()]
    for folder in projects:
        if (folder / "uv.lock").is_file():
            return folder
    return next(iter(projects), None)


def locate_environment(line: CommandLine, project: Path) -> Path:
    if line.has("--active") and os.environ.get("VIRTUAL_ENV"):
        return Path(os.environ["VIRTUAL_ENV"])
    return project / (os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv")


@dataclass(frozen=True)
class LockedPackage:
    name: str
    version: str
    dependencies: list[str]
    optional: list[str]  # what its extras and groups require


def read_lock(project: Path) -> list[LockedPackage]:
    if not (project / "uv.lock").exists():
        return []
    packages = []
    for table in (project / "uv.lock").read_text("utf-8").split("\n[[package]]\n")[1:]:
        name, version = _NAME_AND_VERSION.findall(table)[0]
        main, _, rest = table.partition("\n[package.")
        packages.append(LockedPackage(name, version, _DEPENDENCY.findall(main), _DEPENDENCY.findall(rest)))
    return packages


def choose_skipped(locked: list[LockedPackage], built: Iterable[str]) -> set[str]:
    """Choose the build's packages, those that are tied to a torch, and those that nothing else requires."""
    patterns = [*built, *TIED_TO_TORCH]
    skipped = {package.name for package in locked if any(fnmatchcase(package.name, each) for each in patterns)}
    while True:
        for_the_build: set[str] = set()
        for_the_project: set[str] = set()
        for package in locked:
            if package.name in skipped:
                for_the_build.update(package.dependencies)
            else:
                for_the_project.update(package.dependencies)
            # The lock has only those extras that are asked for, and the build may lack them.
            for_the_project.update(package.optional)
        more = for_the_build - for_the_project - skipped
        if not more:
            return skipped
        skipped |= more


def is_on_a_build(venv: Path) -> bool:
    return (venv / PIP_PINS).exists()


def find_site_packages(prefix: Path) -> Path:
    return next(path for path in prefix.glob("lib/python3.*/site-packages") if not path.parent.is_symlink())


def parse_name(info: Path) -> str:
    return re.sub(r"[-_.]+", "-", info.name.partition("-")[0]).lower()


def find_build_prefix(venv: Path) -> Path:
    """Find the environment that a venv was made on."""
    home = re.findall(r"^home = (.*)", (venv / "pyvenv.cfg").read_text("utf-8"), re.MULTILINE)[0]
    return Path(home).parent


def check_build(venv: Path) -> None:
    """Stop if a venv's build is gone, and warn if another build is active."""
    if not (venv / "pyvenv.cfg").exists() or not any(find_build_prefix(venv).glob("lib/python3.*/site-packages")):
        fail(f"the build that {venv} was made on is gone. Delete that venv, and run the command again.")
    build = (venv / BUILD_LINK).resolve()
    active = Path(os.environ.get("HPCTORCH_BUILD") or build).resolve()
    if build.exists() and build != active:
        warn(f"{venv} stays on build {build.name}. To use the active build {active.name}, delete that venv.")


def find_build_packages(venv: Path) -> dict[str, Path]:
    """Find the .dist-info folder of each package that a venv must take from its build."""
    pinned = re.findall(r"^(\S+)==", (venv / PIP_PINS).read_text("utf-8"), re.MULTILINE)
    infos = find_site_packages(find_build_prefix(venv)).glob("*.dist-info")
    return {parse_name(info): info for info in infos if parse_name(info) in pinned}


def list_build_packages_in(venv: Path) -> None:
    """List the build's packages as installed in a venv, because uv does not look at a venv's base environment."""
    for name, info in find_build_packages(venv).items():
        listing = find_site_packages(venv) / info.name
        if name == UNLISTED or listing.exists():
            continue
        headers = (info / "METADATA").read_text("utf-8").partition("\n\n")[0].splitlines()
        # Without their requirements, which the build has too, and which uv would otherwise install again.
        kept = [line for line in headers if line.startswith(("Metadata-Version:", "Name:", "Version:"))]
        contents = {"METADATA": "\n".join(kept) + "\n", "INSTALLER": INSTALLER}
        for file in ("WHEEL", "entry_points.txt", "top_level.txt"):
            if (info / file).exists():
                contents[file] = (info / file).read_text("utf-8")
        contents["RECORD"] = "".join(f"{info.name}/{file},,\n" for file in (*contents, "RECORD"))
        listing.mkdir(exist_ok=True)
        for file, text in contents.items():
            (listing / file).write_text(text, "utf-8")


def is_only_listed(info: Path) -> bool:
    return (info / "INSTALLER").exists() and (info / "INSTALLER").read_text("utf-8") == INSTALLER


def describe_missing_companion(name: str) -> str:
    """Say that a package which is compiled against torch is not installed, and how to get it."""
    advice = f"add {name} to the profile's `extras`"
    if name == "torchvision":
        advice = "build without `torchvision: false`"
    return (
        f"{name} is not installed: this build does not have it, and the index's was compiled for another torch. "
        f"To get it, {advice}."
    )


def compare_with_build(locked: list[LockedPackage], built: dict[str, Path]) -> None:
    """Warn of each locked package that the build has in another release, or should have and has not."""
    pins = []
    for name, version in dict.fromkeys((package.name, package.version) for package in locked):
        if name in built:
            release = built[name].stem.partition("-")[2].partition("+")[0]
            if version.partition("+")[0] != release:
                warn(f"uv.lock has {name} {version}, but {name} {release} of this cluster's build runs here.")
                pins.append(f"{name}=={release}")
        elif name in COMPANIONS:
            warn(describe_missing_companion(name))
    if pins:
        print(f"To use the same release on every machine, run: uv add {' '.join(sorted(set(pins)))}", file=sys.stderr)


def use_compiler_wrappers(venv: Path) -> None:
    """Set CC and CXX as the venv's guard does for pip."""
    guard = runpy.run_path(str(find_site_packages(venv) / f"{GUARD}.py"))
    if "use_compiler_wrappers" in guard:
        guard["use_compiler_wrappers"]()


def create_environment(venv: Path) -> None:
    """Make a project's environment on the active build."""
    if venv.exists() and any(venv.iterdir()):
        fail(
            f"{venv} was not made on this cluster's build, and would get a torch without MPI. "
            "Delete that folder and run the command again, or name another with UV_PROJECT_ENVIRONMENT."
        )
    if not shutil.which("hpctorch"):
        fail(f"this project needs a venv on the build. Install hpctorch, and run: hpctorch venv {venv}")
    print(f"hpctorch: making {venv} on this cluster's build", file=sys.stderr)
    status = subprocess.call(["hpctorch", "venv", str(venv)], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    if status:
        sys.exit(status)


def choose_python(line: CommandLine, venv: Path) -> CommandLine:
    """Name the venv's Python. If .python-version asked for another, uv would replace the venv."""
    version = find_site_packages(venv).parent.name[len("python") :]
    python = str(venv / "bin/python")
    if line.get("--python") not in ("", version, f"python{version}", python):
        fail(f"the build's torch needs the build's Python {version}, so leave out --python")
    return line.add(f"--python={python}")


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


def sync_without_torch(uv: Uv, line: CommandLine, venv: Path, locked: list[LockedPackage]) -> None:
    """Sync a venv with the lock, apart from what the build provides."""
    built = find_build_packages(venv)
    skipped = choose_skipped(locked, built)
    sync = make_sync_command(uv, line)
    installed = [info for info in find_site_packages(venv).glob("*.dist-info") if parse_name(info) in built]
    # A uv that ran without this script may have installed another torch.
    intruders = [parse_name(info) for info in installed if not is_only_listed(info)]
    if intruders and not line.has("--dry-run", "--check"):
        uv.run(["pip", "uninstall", *line.select(["--python"]), *intruders])
    if not sync.has("--inexact"):
        # uv would report that it has removed torch.
        for info in filter(is_only_listed, installed):
            shutil.rmtree(info, ignore_errors=True)

    caller = dict(os.environ)
    use_compiler_wrappers(venv)
    try:
        uv.run([*sync.words, *[f"--no-install-package={name}" for name in sorted(skipped)]])
    finally:
        list_build_packages_in(venv)
        os.environ.clear()
        os.environ.update(caller)


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "yes", "on")


def run_project_command(uv: Uv, line: CommandLine, project: Path) -> None:
    """Bring the lock up to date, sync without torch, and run the command."""
    # The build's pins name wheels that no index has, and `uv add` would write them into the lock.
    constraints = os.environ.get("UV_CONSTRAINT", "").split()
    if line.command == "add" and constraints:
        os.environ["UV_CONSTRAINT"] = " ".join(path for path in constraints if not path.endswith(UV_PINS))
        if not os.environ["UV_CONSTRAINT"]:
            del os.environ["UV_CONSTRAINT"]

    venv = locate_environment(line, project)
    if is_on_a_build(venv):
        check_build(venv)
        line = choose_python(line, venv)
    is_frozen = line.has("--frozen") or is_set("UV_FROZEN")
    skips_sync = line.command != "sync" and (line.has("--no-sync") or is_set("UV_NO_SYNC"))
    if line.command in SYNC_AFTERWARDS:
        if is_frozen or skips_sync or line.has("--dry-run"):
            uv.hand_over(line.words)
        uv.run(line.add("--no-sync").words)
    elif not (line.has(*LEAVE_THE_LOCK) or is_frozen or skips_sync or is_set("UV_LOCKED")):
        uv.run(["lock", *uv.select_options("lock", line.options)])

    # With an older uv, only the lock that has now appeared shows the root of a workspace.
    project = find_project(uv, line) or project
    venv = locate_environment(line, project)
    locked = read_lock(project)
    if not is_on_a_build(venv) and any(package.name == "torch" for package in locked):
        create_environment(venv)
    if not is_on_a_build(venv):
        ordinary = make_sync_command(uv, line) if line.command in SYNC_AFTERWARDS else line
        uv.hand_over(ordinary.words)

    line = choose_python(line, venv)
    if not skips_sync:
        sync_without_torch(uv, line, venv, locked)
    compare_with_build(locked, find_build_packages(venv))
    if line.command in ("run", "check"):
        uv.hand_over(line.add("--no-sync").words)


def main(words: list[str]) -> None:
    uv = Uv()
    line = parse_command_line(uv, words)
    if line is None:
        active = os.environ.get("VIRTUAL_ENV")
        if "pip" in words and active and is_on_a_build(Path(active)):
            use_compiler_wrappers(Path(active))
        uv.hand_over(words)
    project = find_project(uv, line)
    only_reads = line.command == "version" and not line.arguments and not line.has("--bump")
    if project is None or only_reads or line.has(*NO_ENVIRONMENT):
        uv.hand_over(words)
    run_project_command(uv, line, project)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
