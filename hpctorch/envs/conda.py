"""conda, mamba and micromamba, kept away from base and from the user's dotfiles."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import rattler
import yaml

from hpctorch.envs import prefixes
from hpctorch.errors import BuildError, UsageError
from hpctorch.secrets import redact
from hpctorch.site.expand import expand
from hpctorch.site.model import Conda as CondaSettings
from hpctorch.site.schema import is_url
from hpctorch.system import checksums, files
from hpctorch.system.executor import Executor

PROGRAMS = ("micromamba", "mamba", "conda")
SOLVE_SECONDS = 45


def find_program(settings: CondaSettings, executor: Executor, own: Path) -> str | None:
    if settings.root:
        folders = os.pathsep.join(f"{settings.root}/{folder}" for folder in ("bin", "condabin", "."))
        found = next(filter(None, map(executor.with_env({"PATH": folders}).which, PROGRAMS)), None)
        if not found:
            raise UsageError(f"conda.root: {settings.root} contains no conda, mamba or micromamba")
        return found
    candidates = (*PROGRAMS, executor.env.get("MAMBA_EXE"), executor.env.get("CONDA_EXE"), str(own / "bin/micromamba"))
    return next(filter(None, map(executor.which, filter(None, candidates))), None)


def find_environment(settings: CondaSettings, program: str, env: Mapping[str, str]) -> Path:
    """The prefix that conda.env names."""
    home = env.get("HOME", "")
    installations = (str(Path(program).resolve().parent.parent), env.get("CONDA_EXE", "").removesuffix("/bin/conda"))
    roots = [root for root in (settings.root, *installations, env.get("MAMBA_ROOT_PREFIX")) if root]
    folders = [
        *(f"{root}/envs" for root in roots),
        *filter(None, env.get("CONDA_ENVS_PATH", "").split(":")),
        *(f"{home}/{root}/envs" for root in (".conda", "micromamba", ".local/share/mamba")),
    ]
    candidates = [Path(folder, settings.env) for folder in folders]  # an absolute path stays itself
    prefix = next((path for path in candidates if (path / "conda-meta").is_dir()), None)
    is_root = prefix and (
        (prefix / "condabin").is_dir() or any(prefix.resolve() == Path(root).resolve() for root in roots)
    )
    if settings.env in ("base", "root") or is_root:
        raise UsageError(f"conda.env: {settings.env} is a base environment; name another, or leave conda.env out")
    if not prefix:
        raise UsageError(f"conda.env: no conda environment '{settings.env}'; give its full path")
    return prefix


def _mirrored(channels: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """Their URLs, where the user's .condarc names a mirror. rattler does not read that file."""
    path = Path(env.get("CONDARC") or f"{env.get('HOME', '')}/.condarc")
    try:
        settings = dict(yaml.safe_load(files.text_of(path)) or {})
        custom = dict(settings.get("custom_channels") or {})
    except (yaml.YAMLError, TypeError, ValueError):
        raise UsageError(f"{path} is not a valid .condarc") from None
    alias = env.get("CONDA_CHANNEL_ALIAS") or settings.get("channel_alias")
    mirrors = {name: None if is_url(name) or name.startswith("/") else custom.get(name, alias) for name in channels}
    return [f"{expand(url, env, strict=False).rstrip('/')}/{name}" if url else name for name, url in mirrors.items()]


def install_micromamba(prefix: Path, channels: Sequence[str], cache: Path, env: Mapping[str, str]) -> str:
    import asyncio  # slow to load

    channels = _mirrored(channels, env)

    async def install() -> None:
        gateway = rattler.Gateway(cache_dir=cache / "repodata")
        solving = rattler.solve(channels, ["micromamba"], gateway, virtual_packages=rattler.VirtualPackage.detect())
        records = await asyncio.wait_for(solving, SOLVE_SECONDS)
        await rattler.install(records, unfinished, cache_dir=cache / "packages", show_progress=False)

    unfinished = prefix.with_suffix(".part")
    files.remove(unfinished)
    try:
        asyncio.run(install())
    except Exception as error:  # rattler's errors share no base class
        reason = redact(str(error)) or f"no answer after {SOLVE_SECONDS} s"
        raise BuildError(f"no conda was found, and micromamba could not be installed: {reason}") from None
    files.remove(prefix)
    unfinished.rename(prefix)
    return str(prefix / "bin/micromamba")


def _is_as_published(folder: Path) -> bool:
    """Tell whether an unpacked package has all its files, with the hashes that it gives for them."""
    try:
        listed = msgspec.json.decode((folder / "info/paths.json").read_bytes(), type=prefixes.CondaPaths)
        for name in ("index.json", "repodata_record.json"):
            msgspec.json.decode((folder / "info" / name).read_bytes())
    except (OSError, msgspec.DecodeError):
        return False
    hashes = {path.name: path.sha256 or "" for path in listed.paths if path.path_type != "directory"}
    return not checksums.list_mismatches(folder, hashes)


class Conda:
    def __init__(self, program: str, executor: Executor, channels: Sequence[str], cache: Path) -> None:
        self.program = program
        self.channels = ["--override-channels", *(f"--channel={channel}" for channel in channels)]
        # They all register new environments in ~/.conda, so they get another home, with links to the user's settings.
        home = cache / "home"
        home.mkdir(parents=True, exist_ok=True)
        # conda writes a private channel's URL, token and all, into its cache and into each environment.
        self.has_token = any(redact(channel) != channel for channel in channels)
        if self.has_token:
            files.make_private(cache)
        real_home = Path(executor.env.get("HOME", "/"))
        settings = {"CONDARC": ".condarc", "MAMBARC": ".mambarc", "NETRC": ".netrc"}
        sites_settings = Path(program).resolve().parent.parent / ".condarc"
        defaults = {
            **({"MAMBARC": str(sites_settings)} if sites_settings.is_file() else {}),
            **{name: str(real_home / file) for name, file in settings.items() if (real_home / file).is_file()},
            # A node without a network must give up within a minute.
            **{f"{tool}_REMOTE_CONNECT_TIMEOUT_SECS": "8" for tool in ("CONDA", "MAMBA")},
            **{f"{tool}_MAX_RETRIES": "1" for tool in ("CONDA_REMOTE", "MAMBA")},
        }
        self.executor = executor.with_env(
            {
                **{name: value for name, value in defaults.items() if name not in executor.env},
                "HOME": str(home),
                **{f"XDG_{kind}_HOME": str(home / kind.lower()) for kind in ("CACHE", "DATA")},
                "MAMBA_ROOT_PREFIX": str(cache),
                "CONDA_PKGS_DIRS": str(cache / "pkgs"),
                "CONDA_NUMBER_CHANNEL_NOTICES": "0",
                "CONDA_NOTIFY_OUTDATED_CONDA": "false",
                "CONDA_AUTO_UPDATE_CONDA": "false",
                # With links, an edit or a chmod in one environment would reach the cache and every other environment.
                **{f"{tool}_ALWAYS_COPY": "true" for tool in ("CONDA", "MAMBA")},
                **{f"{tool}_ALWAYS_SOFTLINK": "false" for tool in ("CONDA", "MAMBA")},
            }
        )

    def _run(self, command: str, prefix: Path, *arguments: str | Path) -> None:
        self.executor.run([self.program, command, "--yes", "--prefix", prefix, *arguments])
        if self.has_token:
            files.make_private(prefix / "conda-meta")

    def create(self, prefix: Path, specs: Sequence[str]) -> None:
        files.remove(prefix)
        self._run("create", prefix, *self.channels, *specs)
        if self.discard_damaged_packages(prefix):
            files.remove(prefix)
            self._run("create", prefix, *self.channels, *specs)

    def install(self, prefix: Path, specs: Sequence[str]) -> None:
        self._run("install", prefix, "--freeze-installed", *self.channels, *specs)

    def swap(self, prefix: Path, specs: Sequence[str]) -> None:
        """Unlike `install`, this may change what is there."""
        self._run("install", prefix, *self.channels, *specs)

    def drop(self, prefix: Path, names: Sequence[str]) -> None:
        """Remove these and nothing else."""
        self._run("remove", prefix, "--force", "--offline", *names)

    def _find_in_cache(self, record: prefixes.CondaRecord) -> list[Path]:
        """Find a package's unpacked copies. micromamba keeps one at the top of its cache or under its URL."""
        top = Path(self.executor.env["CONDA_PKGS_DIRS"])
        name = f"{record.name}-{record.version}-{record.build}"
        places = {top / name, top / os.path.dirname(record.url.replace("://", "/", 1)) / name}
        if record.extracted_package_dir and Path(record.extracted_package_dir).is_relative_to(top):
            places.add(Path(record.extracted_package_dir))
        return [folder for folder in places if folder.is_dir()]

    def discard_damaged_packages(self, prefix: Path) -> bool:
        """Remove from the cache each package of an environment that differs from its own hashes. Tell if any did."""
        is_damaged = False
        for record in prefixes.records(prefix).values():
            for folder in self._find_in_cache(record):
                if not _is_as_published(folder):
                    files.remove(folder)
                    is_damaged = True
        return is_damaged

    def refill_cache(self, prefix: Path, scratch: Path) -> bool:
        """Fetch again the packages of an environment that the cache has lost, so that a job can clone it offline."""
        self.discard_damaged_packages(prefix)
        if all(map(self._find_in_cache, prefixes.records(prefix).values())):
            return False
        self.clone(prefix, scratch, offline=False)
        files.remove(scratch)
        return True

    def clone(self, source: Path, prefix: Path, *, offline: bool, without: Sequence[str] = ()) -> None:
        """The same conda packages, and whatever pip or the user put on top of them. `offline` is for our own."""
        files.remove(prefix)
        records = [record for name, record in prefixes.records(source).items() if name not in without]
        locators = [each.url + (f"#{each.md5}" if each.md5 else "") for each in records]
        listing = prefix.with_name(f"{prefix.name}.txt")
        files.write_text(listing, "\n".join(["@EXPLICIT", *locators, ""]), files.PRIVATE)
        try:
            if offline:  # `check` has looked at the cache
                self._run("create", prefix, *self.channels, "--file", listing, "--offline")
            else:
                self.create(prefix, ["--file", str(listing)])
        finally:
            listing.unlink()
        prefixes.copy_changes(source, prefix, with_bytecode=offline)
