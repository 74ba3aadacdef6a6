"""The kinds of place that a package's sources come from. Each kind knows how to identify and copy the sources."""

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
from hpctorch.system import downloads, files
from hpctorch.system.executor import Executor


@dataclass
class Origin:
    """The place that one package's sources come from."""

    source: Source
    executor: Executor
    cache: Path
    skipped: Sequence[Path]  # hpctorch's folders, which may lie inside a source folder
    pins: MutableMapping[str, str]  # the commit that each branch or tag had when it was first fetched
    environment: Environment | None
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        self.git = Git(self.executor)
        self.path: Path | None = None  # set only for sources on this file system
        location = self.source.location.removeprefix("file://")
        if location and not is_url(location) and self.source.kind != "pip":
            self.path = Path(location)

    @property
    def follows_updates(self) -> bool:
        """Tell whether hpctorch looks for a change in the sources only with --update."""
        return True

    def state(self) -> object:
        """Return a value that changes when local sources do. This must be cheap, since every `build` asks."""
        return None

    def activity(self) -> object:
        """Return a value that changes when local sources are written, even if they are then changed back."""
        if self.follows_updates or not self.path:
            return None
        return folders.read_write_times(self.git, self.path, self.skipped)

    def revision(self, state: object, *, update: bool) -> str:
        """Return the commit or digest that identifies the sources, and download them first if that is needed."""
        raise NotImplementedError

    def copy_sources(self, revision: str, tree: Path) -> None:
        """Put a copy of the sources into the new folder `tree`."""
        raise NotImplementedError


class Repository(Origin):
    """A tag, branch or commit of a git repository."""

    def revision(self, state: object, *, update: bool) -> str:
        key = fingerprint(asdict(self.source))
        if update or key not in self.pins:
            self.pins[key] = self.git.resolve(self.source.location, self.source.ref)
        return self.pins[key]

    def copy_sources(self, revision: str, tree: Path) -> None:
        self.git.check_out(self.source.location, revision, tree)


class Folder(Origin):
    """A local folder, which may be a git checkout with uncommitted changes."""

    follows_updates = False

    def state(self) -> object:
        return folders.read_folder_state(self.git, Path(self.source.location), self.skipped)

    def revision(self, state: object, *, update: bool) -> str:
        return fingerprint(state)

    def copy_sources(self, revision: str, tree: Path) -> None:
        folders.copy_folder(self.git, Path(self.source.location), tree, self.skipped)


class Tarball(Origin):
    """A tarball, on this file system or at a URL."""

    @property
    def follows_updates(self) -> bool:
        return not self.path

    @property
    def _file(self) -> Path:
        if self.path:
            return self.path
        return self.cache / "downloads" / fingerprint(self.source.location)

    def state(self) -> object:
        if not self.path:
            return None
        status = self.path.stat()
        return status.st_size, status.st_ctime_ns

    def revision(self, state: object, *, update: bool) -> str:
        if not self.path and (update or not self._file.exists()):
            downloads.download(self.source.location, self._file, self.executor.env)
        return files.compute_sha256(self._file)

    def copy_sources(self, revision: str, tree: Path) -> None:
        folders.unpack(self.executor, self._file, tree)


class Index(Origin):
    """A requirement whose sources pip downloads."""

    @property
    def _folder(self) -> Path:
        assert self.environment
        return self.cache / "downloads" / fingerprint(self.source.location, self.environment.python)

    def revision(self, state: object, *, update: bool) -> str:
        folder = self._folder
        if self.environment and (update or not folder.is_dir()):
            pip = Pip(self.executor, self.environment.prefix, self.cache, self.say)
            pip.download_source(self.source.location, folder)
        digests = []
        for name in files.walk(folder, skip={".git"}):
            path = folder / name
            if ".egg-info" not in name and path.is_file():
                digests.append((path.name, files.compute_sha256(path)))
        return fingerprint(digests)

    def copy_sources(self, revision: str, tree: Path) -> None:
        folders.copy_folder(self.git, self._folder, tree, ())


class Backend(Origin):
    """The sources of hpctorch's MPI backend, which are installed with hpctorch."""

    FOLDER = data.FOLDER.with_name("backend")
    follows_updates = False

    def _list_files(self) -> list[Path]:
        names = []
        for pattern in ("setup.py", "glue.cpp", "hpctorch_mpi/*.py"):
            for path in self.FOLDER.glob(pattern):
                names.append(path.relative_to(self.FOLDER))
        return sorted(names)

    def state(self) -> object:
        return {str(name): files.compute_sha256(self.FOLDER / name) for name in self._list_files()}

    def revision(self, state: object, *, update: bool) -> str:
        return fingerprint(state)

    def copy_sources(self, revision: str, tree: Path) -> None:
        for name in self._list_files():
            files.write_text(tree / name, (self.FOLDER / name).read_text("utf-8"))


KINDS: dict[str, type[Origin]] = {
    "git": Repository,
    "folder": Folder,
    "tarball": Tarball,
    "pip": Index,
    "backend": Backend,
}
