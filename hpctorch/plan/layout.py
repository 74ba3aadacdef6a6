"""Where things are in a workspace."""

from __future__ import annotations

from pathlib import Path


class Layout:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.current = root / "current"
        self.gitignore = root / ".gitignore"
        self.builds = root / "builds"
        self.modulefiles = root / "modulefiles"
        self.environment = root / "env"  # for compiling: ccache keys hold this path
        self.tools = root / "tools"
        self.tools_environment = self.tools / "env"
        self.tools_bin = self.tools / "bin"
        self.cached_compilers = self.tools / "cached"
        self.linker = self.tools / "linker/ld"  # forward.cmake has this folder too
        self.setuptools_settings = self.tools / "local-version.cfg"
        self.cmake_hook = self.tools / "forward.cmake"
        self.early_cmake_hook = self.tools / "early.cmake"
        self.uncompressed = self.tools / "uncompressed.cfg"
        self.inner_python = self.tools / "inner"  # runs hpctorch inside a container
        self.mpi = root / "mpi"
        self.images = root / "images"
        self.sources = root / "src"
        self.aotriton = root / "aotriton"
        self.staged = root / "staged"  # the new torch, for packages that compile against it
        self.wheels = root / "wheels"
        self.tmp = root / "tmp"
        self.edits = root / "edits"  # patches of what a user changed under src/
        self.logs = root / "logs"
        self.state = root / "state"
        self.record = self.state / "workspace.json"
        self.lock = self.state / "lock"
        self.runs = self.state / "runs"
        self.patches = self.state / "patches"  # as they were applied, by digest
        self.venvs = self.state / "venvs"
        self.environment_files = self.state / "environment.json"

    @classmethod
    def around(cls, build: Path) -> Layout:
        """Return the layout of the workspace that holds a build."""
        return cls(build.parent.parent)

    def tree(self, package: str) -> Path:
        """Return the folder of a package's sources."""
        return self.sources / package

    def wheel_folder(self, package: str, fingerprint: str) -> Path:
        return self.wheels / f"{package}-{fingerprint}"

    def extra(self, package: str) -> Path:
        """Return the folder of the wheels that an extra needs to build and to run. The former are installed there."""
        return self.root / "extras" / package

    def inventory(self, package: str) -> Path:
        """Return the file that lists a package's source files."""
        return self.state / f"{package}-files.json"

    def archive(self, package: str) -> Path:
        """Return the archive of a package's sources as they were fetched."""
        return self.state / f"{package}-sources.zip"

    def command(self, build_id: str) -> Path:
        """Return the file that records the command that made a build."""
        return self.state / "commands" / build_id

    def withheld(self, build_id: str) -> Path:
        """Return the file with the part of a published build's manifest that stays private."""
        return self.state / "withheld" / f"{build_id}.json"
