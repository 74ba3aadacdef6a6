"""Runs conda, mamba or micromamba, and keeps it away from base and from the user's dotfiles."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from hpctorch.envs import micromamba, prefixes
from hpctorch.errors import BuildError, UsageError
from hpctorch.secrets import redact
from hpctorch.site.settings import Conda as CondaSettings
from hpctorch.system import checksums, files
from hpctorch.system.executor import Executor

PROGRAMS = ("micromamba", "mamba", "conda")


def find_program(settings: CondaSettings, executor: Executor, own: Path) -> str | None:
    """Find micromamba, mamba or conda. `own` is the prefix where hpctorch may have installed micromamba.

    If conda.root is set, look only there, and raise UsageError if it has none of them.
    """
    if settings.root:
        folders = os.pathsep.join(f"{settings.root}/{folder}" for folder in ("bin", "condabin", "."))
        program = _find_first_program(executor.with_env({"PATH": folders}), PROGRAMS)
        if not program:
            raise UsageError(f"conda.root: {settings.root} contains no conda, mamba or micromamba")
        return program
    env = executor.env
    candidates = (*PROGRAMS, env.get("MAMBA_EXE"), env.get("CONDA_EXE"), str(own / micromamba.PROGRAM))
    return _find_first_program(executor, candidates)


def _find_first_program(executor: Executor, candidates: Sequence[str | None]) -> str | None:
    for candidate in candidates:
        if not candidate:
            continue
        program = executor.which(candidate)
        if program:
            return program
    return None


def find_environment(settings: CondaSettings, program: str, env: Mapping[str, str]) -> Path:
    """Find the prefix that conda.env names. Raise UsageError if there is none, or if it is a base environment."""
    roots = _list_installations(settings, program, env)
    prefix = None
    for folder in _list_environment_folders(roots, env):
        candidate = Path(folder, settings.env)  # an absolute conda.env stays as it is
        if (candidate / "conda-meta").is_dir():
            prefix = candidate
            break
    if settings.env in ("base", "root") or (prefix and _is_base_environment(prefix, roots)):
        raise UsageError(f"conda.env: {settings.env} is a base environment; name another, or leave conda.env out")
    if not prefix:
        raise UsageError(f"conda.env: no conda environment '{settings.env}'; give its full path")
    return prefix


def _list_installations(settings: CondaSettings, program: str, env: Mapping[str, str]) -> list[str]:
    roots = (
        settings.root,
        str(Path(program).resolve().parent.parent),
        env.get("CONDA_EXE", "").removesuffix("/bin/conda"),
        env.get("MAMBA_ROOT_PREFIX"),
    )
    return [root for root in roots if root]


def _list_environment_folders(roots: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """List the folders that hold named environments, in search order."""
    home = env.get("HOME", "")
    folders = [f"{root}/envs" for root in roots]
    folders += [folder for folder in env.get("CONDA_ENVS_PATH", "").split(":") if folder]
    folders += [f"{home}/{root}/envs" for root in (".conda", "micromamba", ".local/share/mamba")]
    return folders


def _is_base_environment(prefix: Path, roots: Sequence[str]) -> bool:
    if (prefix / "condabin").is_dir():
        return True
    return any(prefix.resolve() == Path(root).resolve() for root in roots)


def install_micromamba(prefix: Path, channels: Sequence[str], cache: Path, env: Mapping[str, str]) -> str:
    """Install micromamba for a user who has no conda, and return the program's path."""
    try:
        return str(micromamba.install(prefix, channels, cache, env))
    except (BuildError, OSError) as error:
        raise BuildError(f"no conda was found, and micromamba could not be installed: {error}") from None


def _is_package_intact(folder: Path) -> bool:
    """Tell whether an unpacked package has all its files, with the hashes that it gives for them."""
    try:
        listed = msgspec.json.decode((folder / "info/paths.json").read_bytes(), type=prefixes.CondaPaths)
        for name in ("index.json", "repodata_record.json"):
            msgspec.json.decode((folder / "info" / name).read_bytes())
    except (OSError, msgspec.DecodeError):
        return False
    hashes = {path.name: path.sha256 or "" for path in listed.paths if path.path_type != "directory"}
    return not checksums.list_mismatches(folder, hashes)


def _make_default_variables(program: str, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that name the settings files and limit the waiting, unless `env` already sets them."""
    defaults = {}
    site_settings = Path(program).resolve().parent.parent / ".condarc"
    if site_settings.is_file():
        defaults["MAMBARC"] = str(site_settings)
    real_home = Path(env.get("HOME", "/"))
    for name, file in (("CONDARC", ".condarc"), ("MAMBARC", ".mambarc"), ("NETRC", ".netrc")):
        if (real_home / file).is_file():
            defaults[name] = str(real_home / file)
    # A node without a network must give up within a minute.
    defaults["CONDA_REMOTE_CONNECT_TIMEOUT_SECS"] = "8"
    defaults["MAMBA_REMOTE_CONNECT_TIMEOUT_SECS"] = "8"
    defaults["CONDA_REMOTE_MAX_RETRIES"] = "1"
    defaults["MAMBA_MAX_RETRIES"] = "1"
    return {name: value for name, value in defaults.items() if name not in env}


def _make_isolating_variables(home: Path, cache: Path) -> dict[str, str]:
    """Return the variables that keep everything that conda writes inside hpctorch's cache."""
    return {
        "HOME": str(home),
        "XDG_CACHE_HOME": str(home / "cache"),
        "XDG_DATA_HOME": str(home / "data"),
        "MAMBA_ROOT_PREFIX": str(cache),
        "CONDA_PKGS_DIRS": str(cache / "pkgs"),
        "CONDA_NUMBER_CHANNEL_NOTICES": "0",
        "CONDA_NOTIFY_OUTDATED_CONDA": "false",
        "CONDA_AUTO_UPDATE_CONDA": "false",
        # With links, an edit or a chmod in one environment would reach the cache and every other environment.
        "CONDA_ALWAYS_COPY": "true",
        "MAMBA_ALWAYS_COPY": "true",
        "CONDA_ALWAYS_SOFTLINK": "false",
        "MAMBA_ALWAYS_SOFTLINK": "false",
    }


def _format_explicit_list(source: Path, without: Sequence[str]) -> str:
    """List an environment's packages by URL, in the format that conda installs without solving."""
    lines = ["@EXPLICIT"]
    for name, record in prefixes.read_conda_records(source).items():
        if name in without:
            continue
        if record.md5:
            lines.append(f"{record.url}#{record.md5}")
        else:
            lines.append(record.url)
    return "\n".join(lines) + "\n"


class Conda:
    """A conda, mamba or micromamba program, with the profile's channels and hpctorch's package cache."""

    def __init__(self, program: str, executor: Executor, channels: Sequence[str], cache: Path) -> None:
        """Create a home for conda inside `cache`. If a channel's URL has a token, close `cache` to other users."""
        self.program = program
        self.channels = ["--override-channels", *(f"--channel={channel}" for channel in channels)]
        # All three programs register new environments in ~/.conda, so they get another home.
        # Variables lead them to the user's settings.
        home = cache / "home"
        home.mkdir(parents=True, exist_ok=True)
        # conda writes a private channel's URL, token and all, into its cache and into each environment.
        self.has_token = any(redact(channel) != channel for channel in channels)
        if self.has_token:
            files.make_private(cache)
        defaults = _make_default_variables(program, executor.env)
        self.executor = executor.with_env(defaults | _make_isolating_variables(home, cache))

    def _run(self, command: str, prefix: Path, *arguments: str | Path) -> None:
        """Run a conda command on a prefix. If a channel's URL has a token, close conda-meta to other users."""
        self.executor.run([self.program, command, "--yes", "--prefix", prefix, *arguments])
        if self.has_token:
            files.make_private(prefix / "conda-meta")

    def create(self, prefix: Path, specs: Sequence[str]) -> None:
        """Create an environment afresh. Do so a second time if the cache gave it a damaged package."""
        files.remove(prefix)
        self._run("create", prefix, *self.channels, *specs)
        if self.discard_damaged_packages(prefix):
            files.remove(prefix)
            self._run("create", prefix, *self.channels, *specs)

    def install(self, prefix: Path, specs: Sequence[str]) -> None:
        """Add packages, and leave the installed ones as they are."""
        self._run("install", prefix, "--freeze-installed", *self.channels, *specs)

    def install_replacing(self, prefix: Path, specs: Sequence[str]) -> None:
        """Install packages, and let conda change the installed ones to suit them."""
        self._run("install", prefix, *self.channels, *specs)

    def drop(self, prefix: Path, names: Sequence[str]) -> None:
        """Remove the named packages, but not the packages that depend on them."""
        self._run("remove", prefix, "--force", "--offline", *names)

    def _find_in_cache(self, record: prefixes.CondaRecord) -> list[Path]:
        """Find a package's unpacked copies. micromamba keeps a copy at the top of its cache or under its URL."""
        top = Path(self.executor.env["CONDA_PKGS_DIRS"])
        name = f"{record.name}-{record.version}-{record.build}"
        channel_folder = os.path.dirname(record.url.replace("://", "/", 1))
        places = {top / name, top / channel_folder / name}
        if record.extracted_package_dir and Path(record.extracted_package_dir).is_relative_to(top):
            places.add(Path(record.extracted_package_dir))
        return [folder for folder in places if folder.is_dir()]

    def discard_damaged_packages(self, prefix: Path) -> bool:
        """Remove from the cache each package of an environment that differs from its hashes. Tell whether any did."""
        is_damaged = False
        for record in prefixes.read_conda_records(prefix).values():
            for folder in self._find_in_cache(record):
                if not _is_package_intact(folder):
                    files.remove(folder)
                    is_damaged = True
        return is_damaged

    def refill_cache(self, prefix: Path, scratch: Path) -> bool:
        """Fetch again an environment's packages that the cache lacks, so that a job can clone the environment offline.

        Damaged packages are first removed from the cache. The fetching makes a clone at `scratch`, and deletes it.
        Tell whether any package was missing or damaged.
        """
        self.discard_damaged_packages(prefix)
        if all(self._find_in_cache(record) for record in prefixes.read_conda_records(prefix).values()):
            return False
        self.clone(prefix, scratch, offline=False)
        files.remove(scratch)
        return True

    def clone(self, source: Path, prefix: Path, *, offline: bool, without: Sequence[str] = ()) -> None:
        """Replace `prefix` with a copy of an environment, including whatever pip or the user has added to it.

        `offline` is for an environment that hpctorch made, whose packages are in hpctorch's cache.
        `without` names the conda packages to leave out.
        """
        if source.resolve() == prefix.resolve():
            raise BuildError(f"{source} cannot be cloned onto itself")
        files.remove(prefix)
        listing = prefix.with_name(f"{prefix.name}.txt")
        files.write_text(listing, _format_explicit_list(source, without), files.PRIVATE)
        try:
            if offline:  # the check step has looked at the cache
                self._run("create", prefix, *self.channels, "--file", listing, "--offline")
            else:
                self.create(prefix, ["--file", str(listing)])
        finally:
            listing.unlink()
        prefixes.copy_changes(source, prefix, with_bytecode=offline)
