"""The kinds of place that a package's sources come from. Each knows how to identify and copy its own."""

from __future__ import annotations

from collections.abc import Callable, MutableMapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from hpctorch import data
from hpctorch.envs.pip import Pip
from hpctorch.plan.facts import Environment
from hpctorch.plan.identity import fingerprint
from hpctorch.plan.versions import Source
from hpctorch.site.schema import is_url
from hpctorch.sources import folders
from hpctorch.sources.git import Git
from hpctorch.system import files
from hpctorch.system.executor import Executor


@dataclass
class Origin:
    source: Source
    executor: Executor
    cache: Path
    skipped: Sequence[Path]  # hpctorch's own folders, which may lie inside a source folder
    pins: MutableMapping[str, str]  # the commit that each branch or tag had when it was first fetched
    environment: Environment | None
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        self.git = Git(self.executor)
        location = self.source.location.removeprefix("file://")
        self.path = Path(location) if location and not is_url(location) and self.source.kind != "pip" else None

    @property
    def follows_updates(self) -> bool:
        """Whether only --update looks for a change."""
        return True

    def state(self) -> object:
        """Changes when local sources do. It must be cheap, since every `build` asks."""
        return None

    def activity(self) -> object:
        """Differs if local sources were written in between."""
        return None if self.follows_updates or not self.path else folders.activity(self.git, self.path, self.skipped)

    def revision(self, state: object, *, update: bool) -> str:
        raise NotImplementedError

    def lay_out(self, revision: str, tree: Path) -> None:
        raise NotImplementedError


class Repository(Origin):
    def revision(self, state: object, *, update: bool) -> str:
        key = fingerprint(asdict(self.source))
        if update or key not in self.pins:
            self.pins[key] = self.git.resolve(self.source.location, self.source.ref)
        return self.pins[key]

    def lay_out(self, revision: str, tree: Path) -> None:
        self.git.check_out(self.source.location, revision, tree)


class Folder(Origin):
    follows_updates = False

    def state(self) -> object:
        return folders.folder_state(self.git, Path(self.source.location), self.skipped)

    def revision(self, state: object, *, update: bool) -> str:
        return fingerprint(state)

    def lay_out(self, revision: str, tree: Path) -> None:
        folders.copy_folder(self.git, Path(self.source.location), tree, self.skipped)


class Tarball(Origin):
    @property
    def follows_updates(self) -> bool:
        return not self.path

    @property
    def _file(self) -> Path:
        return self.path or self.cache / "downloads" / fingerprint(self.source.location)

    def state(self) -> object:
        return self.path and (self.path.stat().st_size, self.path.stat().st_ctime_ns)

    def revision(self, state: object, *, update: bool) -> str:
        if not self.path and (update or not self._file.exists()):
            folders.download(self.source.location, self._file, self.executor.env)
        return files.digest(self._file)

    def lay_out(self, revision: str, tree: Path) -> None:
        folders.unpack(self.executor, self._file, tree)


class Index(Origin):
    @property
    def _folder(self) -> Path:
        assert self.environment
        return self.cache / "downloads" / fingerprint(self.source.location, self.environment.python)

    def revision(self, state: object, *, update: bool) -> str:
        if self.environment and (update or not self._folder.is_dir()):
            pip = Pip(self.executor, self.environment.prefix, self.cache, self.say)
            pip.download_source(self.source.location, self._folder)
        paths = (self._folder / name for name in files.walk(self._folder, skip={".git"}) if ".egg-info" not in name)
        return fingerprint([(path.name, files.digest(path)) for path in paths if path.is_file()])

    def lay_out(self, revision: str, tree: Path) -> None:
        folders.copy_folder(self.git, self._folder, tree, ())


class Backend(Origin):
    """hpctorch's own MPI backend, which is installed with hpctorch."""

    FOLDER = data.FOLDER.with_name("backend")
    follows_updates = False

    def _list_files(self) -> list[Path]:
        patterns = ("setup.py", "glue.cpp", "hpctorch_mpi/*.py")
        return sorted(path.relative_to(self.FOLDER) for pattern in patterns for path in self.FOLDER.glob(pattern))

    def state(self) -> object:
        return {str(name): files.digest(self.FOLDER / name) for name in self._list_files()}

    def revision(self, state: object, *, update: bool) -> str:
        return fingerprint(state)

    def lay_out(self, revision: str, tree: Path) -> None:
        for name in self._list_files():
            files.write_text(tree / name, (self.FOLDER / name).read_text("utf-8"))


KINDS: dict[str, type[Origin]] = {
    "git": Repository,
    "folder": Folder,
    "tarball": Tarball,
    "pip": Index,
    "backend": Backend,
}
