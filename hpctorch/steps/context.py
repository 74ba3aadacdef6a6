"""What every step works with."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from hpctorch.diagnose.finding import Finding
from hpctorch.errors import BuildError
from hpctorch.host import elf, files, relocated, setup_effect, shell, toolchain
from hpctorch.host.allowance import allowance
from hpctorch.host.executor import Executor
from hpctorch.plan.build import PackagePlan, Plan, make_plan
from hpctorch.plan.facts import Checkout, Environment, Facts
from hpctorch.plan.identity import fingerprint
from hpctorch.plan.variables import gpu_library_folders, matching
from hpctorch.site.expand import Unset, expand
from hpctorch.site.profile import FROM_CALLER, Profile
from hpctorch.steps.run import Run
from hpctorch.workspace.state import Workspace


@dataclass(frozen=True)
class Request:
    profile: Profile
    until: str = "verify"
    update: bool = False
    command: str = ""  # how to ask for the same from a login node
    only_checks: bool = False  # the caller prints every finding itself
    frozen: Mapping[str, str] = field(default_factory=dict)  # the submitter's values of the profile's variables
    entry: Sequence[str] = ()  # in a container: the command by which a user's job gets in
    same_as: Mapping[str, Any] = field(default_factory=dict)  # what a manifest says must still be there
    prepared: bool = False  # the submitter has fetched everything

    @property
    def offline_advice(self) -> str:
        return f"If this node has no network, first run on a login node: {self.command} --until check"

    def write(self, path: Path, **more: object) -> None:
        files.write_record(path, {**asdict(self), **more}, files.PRIVATE)  # a source's URL may hold a token

    @classmethod
    def read(cls, path: Path) -> Request:
        content = files.read_record(path)
        if not content:
            raise BuildError(f"{path} is missing: can this node see the workspace?")
        known = {each.name: content[each.name] for each in fields(cls) if each.name in content}
        return cls(**{**known, "profile": Profile(**content["profile"])})


def strict_sections(submits: bool) -> list[str]:
    """Where an unset variable of the caller's is an error."""
    return [section for section in FROM_CALLER if submits or section != "slurm"]


class Build:
    """A request on this host: the site's shell is entered once, and the plan follows what the steps have found."""

    def __init__(self, request: Request, *, submits: bool) -> None:
        self.request = request
        self.submits = submits
        self.caller = {**os.environ, **request.frozen}
        strict = strict_sections(submits)
        self.shell = shell.enter(request.profile.site(self.caller, strict=strict), self.caller)
        # A variable that is kept from the build may still be named by the profile.
        self.variables = {**matching(self.caller, "shaping", "never", "active_prefixes"), **self.shell.env}
        self.site = request.profile.site(self.caller, self.variables, strict=strict)
        self.setup = setup_effect.measure(self.site, self.caller, self.shell)
        self.workspace = Workspace(self.site.paths.workspace)
        self.layout = self.workspace.layout
        self.unpacked_mpi = None
        if self.site.mpi.tarball:
            self.workspace.create()
            self.unpacked_mpi = relocated.unpack(Path(self.site.mpi.tarball), self.layout.mpi, self.shell.env)
            self.shell = replace(self.shell, env=self.unpacked_mpi.applied_to(self.shell.env))
        self.toolchain = toolchain.probe(self.site, self.shell)
        self.allowance = allowance(os.environ)
        self.run = Run(self.layout)
        self.tmp = self.layout.tmp
        self.findings: list[Finding] = []
        self._planned: tuple[Facts, Plan] | None = None

    @property
    def facts(self) -> Facts:
        fetched = {package.name: self.workspace.result(f"fetch {package.name}") for package in self.site.packages}
        environment = self.workspace.result("environment")
        return Facts(
            toolchain=self.toolchain,
            checkouts={name: Checkout(**result) for name, result in fetched.items() if result},
            environment=Environment(**environment["facts"]) if environment else None,
            allowance=self.allowance,
            setup=self.setup.lasting,
        )

    @property
    def plan(self) -> Plan:
        facts = self.facts
        if not self._planned or self._planned[0] != facts:
            self._planned = facts, make_plan(self.site, facts)
        return self._planned[1]

    @property
    def alias(self) -> str:
        """Names what a job makes of this request, on whatever CPU its partition has."""
        return fingerprint(self.plan.portable_id, self.request.profile.tree.get("slurm"))

    @property
    def executor(self) -> Executor:
        """In the site's environment."""
        own = {"TMPDIR": str(self.tmp), "PYTHONNOUSERSITE": "1", "PYTHONUNBUFFERED": "1"}
        return Executor({**self.shell.env, **own}, self.run.log)

    def compiling(self, package: PackagePlan) -> Executor:
        """The environment's own bin comes last, so that no compiler or linker from conda displaces the site's."""
        env = self.shell.env
        gpu_bin = [f"{self.toolchain.gpu_home}/bin"] if self.site.gpu else []
        nvcc = self.executor.which("nvcc")
        # Ahead of the site's only if another nvcc would win: the toolkit may sit among other programs, as in /usr.
        ahead = gpu_bin if nvcc and os.path.dirname(nvcc) not in gpu_bin else []
        path = [str(self.layout.tools_bin), *ahead, env.get("PATH", os.defpath), *gpu_bin]
        own_tools = self.layout.extra(package.name).glob("installed/bin")
        libraries = [*gpu_library_folders(self.site, self.toolchain), *filter(None, [env.get("LD_LIBRARY_PATH")])]
        return self.executor.with_env(
            {
                "PATH": ":".join([*path, f"{self.plan.environment.prefix}/bin", *map(str, own_tools)]),
                **({"LD_LIBRARY_PATH": ":".join(libraries)} if libraries else {}),
                "GIT_CEILING_DIRECTORIES": str(self.layout.sources),
                **package.variables,
            }
        )

    def binaries_of(self, wheel: Path, prefix: Path) -> list[Path]:
        """Its ELF files, where they were installed."""
        import zipfile  # slow to load

        with zipfile.ZipFile(wheel) as archive:
            names = [name for name in archive.namelist() if ".so" in name or "/bin/" in name]
        return list(filter(elf.is_elf, (self.plan.site_packages(prefix) / name for name in names)))

    def tmp_parent(self) -> Path | None:
        """None on a login node, when it names a variable that only the job will have."""
        try:
            return Path(self.request.profile.cwd, expand(self.site.paths.tmp, self.variables))
        except Unset as variable:
            if self.submits:
                return None
            raise self.request.profile.error("paths.tmp", f"${variable} is not set on this host") from None

    @contextlib.contextmanager
    def temporary_folder(self) -> Iterator[None]:
        parent = (None if self.submits else self.tmp_parent()) or self.layout.tmp
        for folder in (parent, self.layout.tmp):
            folder.mkdir(parents=True, exist_ok=True)
        self.tmp = Path(tempfile.mkdtemp(prefix="hpctorch-", dir=parent))
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                files.remove(self.tmp)


class Step:
    """Skipped while its fingerprint holds and what it made is still there."""

    stage: str
    downloads = False

    def __init__(self, build: Build, package: str = "") -> None:
        self.build = build
        self.package = package
        self.name = f"{self.stage} {package}".strip()

    @property
    def planned(self) -> PackagePlan:
        return self.build.plan.packages[self.package]

    def fingerprint(self) -> str:
        raise NotImplementedError

    def is_intact(self) -> bool:
        return True

    def is_damaged(self) -> bool:
        """A closer look than `is_intact`, which a build with nothing to do is spared."""
        return False

    def is_needed(self) -> bool:
        return not (self.build.workspace.holds(self.name, self.fingerprint()) and self.is_intact())

    def run(self) -> Mapping[str, Any] | None:
        """May return what later steps need to know."""
        raise NotImplementedError
