"""What every step is, and what it works with."""

from __future__ import annotations

from pathlib import Path

from hpctorch.cluster.description import Host
from hpctorch.diagnose.verification import Expectations
from hpctorch.envs.conda import Conda
from hpctorch.envs.pip import Pip
from hpctorch.finding import Finding
from hpctorch.plan.facts import Facts
from hpctorch.plan.identity import fingerprint
from hpctorch.plan.planner import PackagePlan, Plan, make_plan
from hpctorch.publish.job_env import Build
from hpctorch.sources.git import Git
from hpctorch.system.executor import Executor
from hpctorch.workspace.editable import EditableTree
from hpctorch.workspace.manifest import Manifest
from hpctorch.workspace.request import Request
from hpctorch.workspace.runs import RunRecord
from hpctorch.workspace.state import Workspace
from hpctorch.workspace.trees import SourceTree


class Context:
    """Making one reads nothing and starts nothing."""

    def __init__(self, request: Request, host: Host, workspace: Workspace, run: RunRecord, tmp: Path) -> None:
        self.request, self.host, self.workspace, self.run, self.tmp = request, host, workspace, run, tmp
        self.findings: list[Finding] = []
        self.verified: tuple[Expectations, list[Finding]]  # for publish; never saved, as it can hold secrets
        self.has_refreshed = False  # this run has made an editable torch's wheel with Ninja alone
        self.before_the_edit: Manifest | None = None  # if it has then only replaced files of that build
        own = {"TMPDIR": str(tmp), "PYTHONNOUSERSITE": "1", "PYTHONUNBUFFERED": "1"}
        self.executor = Executor({**host.shell.env, **own}, run.log)
        self.trees = {
            each.name: (EditableTree if each.editable else SourceTree)(
                host.layout, each, Git(self.executor), run, request.command
            )
            for each in host.site.packages
        }
        self._plan: Plan | None = None

    def facts(self) -> Facts:
        host, state = self.host, self.workspace.state
        checkouts = {name: checkout for name in self.trees if (checkout := state.checkout(name))}
        environment = state.environment.facts if "environment" in state.steps else None
        has_aotriton = "aotriton" not in state.steps or bool(state.aotriton.files)
        return Facts(
            host.toolchain, checkouts, environment, host.allowance, host.setup.lasting, has_aotriton, self._copied()
        )

    def _copied(self) -> str:
        if not self.request.copy_of:
            return ""
        original = Manifest.read(Path(self.request.copy_of))
        return fingerprint([package.sha256 for package in original.packages.values()], original.awaits_gpu)

    @property
    def plan(self) -> Plan:
        """Made once, and again only after `learn`."""
        self._plan = self._plan or make_plan(self.host.site, self.facts())
        return self._plan

    def learn(self) -> None:
        """A step has recorded new facts."""
        self._plan = None

    def compiling(self, package: PackagePlan) -> Executor:
        return self.executor.with_env(self.host.compile_variables(self.plan, package))

    def make_pip(self, prefix: str | Path) -> Pip:
        """Make the pip of an environment, with the user's settings."""
        return Pip(self.executor, str(prefix), self.host.site.paths.cache, self.run.say)

    def conda(self, program: str = "") -> Conda:
        site = self.host.site
        program = program or self.workspace.state.tools.conda
        return Conda(program, self.executor, site.conda.channels, site.paths.cache / "conda")

    @property
    def build(self) -> Build:
        return Build(self.host, self.plan, self.plan.folder, self.plan.prefix, self.request.entry)


class Step:
    """Skipped while its fingerprint holds and what it made is still there."""

    stage: str  # its name for --until
    title = ""  # if it is not shown under that name
    downloads = False
    advice = ""  # after any failure

    def __init__(self, context: Context, package: str = "") -> None:
        self.context, self.package = context, package
        self.site, self.layout, self.say = context.host.site, context.host.layout, context.run.say
        self.name = f"{self.title or self.stage} {package}".strip()

    @property
    def planned(self) -> PackagePlan:
        return self.context.plan.packages[self.package]

    @property
    def tree(self) -> SourceTree:
        return self.context.trees[self.package]

    def fingerprint(self) -> str:
        return self.context.plan.id

    def is_intact(self) -> bool:
        """Without an answer of its own, a step runs whenever the loop reaches it."""
        return False

    def is_damaged(self) -> bool:
        """A closer look than `is_intact`, which a build with nothing to do is spared."""
        return False

    def is_needed(self) -> bool:
        record = self.context.workspace.state.steps.get(self.name)
        return not (record and record.fingerprint == self.fingerprint() and self.is_intact())

    def run(self) -> object:
        """May return a dataclass with what later steps need to know."""
        raise NotImplementedError
