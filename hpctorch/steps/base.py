"""What every step is, and what it works with."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from hpctorch.cluster.description import Host
from hpctorch.envs.conda import Conda
from hpctorch.envs.pip import Pip
from hpctorch.plan.facts import Facts
from hpctorch.plan.identity import fingerprint
from hpctorch.plan.package_plan import PackagePlan
from hpctorch.plan.planner import Plan, make_plan
from hpctorch.publish.job_env import Build
from hpctorch.sources.git import Git
from hpctorch.system.executor import Executor
from hpctorch.workspace.manifest import Manifest
from hpctorch.workspace.request import Request
from hpctorch.workspace.runs import RunRecord
from hpctorch.workspace.state import Workspace
from hpctorch.workspace.trees import SourceTree


class Context:
    """The request, the host and the workspace of one run. Making a context reads nothing and starts nothing."""

    def __init__(
        self,
        request: Request,
        host: Host,
        workspace: Workspace,
        run: RunRecord,
        tmp: Path,
        tree_types: Mapping[str, type[SourceTree]],
    ) -> None:
        self.request = request
        self.host = host
        self.workspace = workspace
        self.run = run
        self.tmp = tmp
        variables = {"TMPDIR": str(tmp), "PYTHONNOUSERSITE": "1", "PYTHONUNBUFFERED": "1"}
        self.executor = Executor({**host.shell.env, **variables}, run.log)
        self.trees: dict[str, SourceTree] = {}
        for package in host.site.packages:
            tree_type = tree_types[package.name]
            self.trees[package.name] = tree_type(host.layout, package, Git(self.executor), run, request.command)
        self._last_plan: Plan | None = None

    def read_facts(self) -> Facts:
        """Collect what the host and the finished downloads have told so far."""
        host = self.host
        state = self.workspace.state
        checkouts = {}
        for name in self.trees:
            checkout = state.checkout(name)
            if checkout:
                checkouts[name] = checkout
        environment = None
        if "environment" in state.steps:
            environment = state.environment.facts
        has_aotriton = "aotriton" not in state.steps or bool(state.aotriton.files)
        copied = self._identify_copied_wheels()
        return Facts(host.toolchain, checkouts, environment, host.allowance, host.setup.lasting, has_aotriton, copied)

    def make_plan(self) -> Plan:
        """Make the plan from the facts so far. Until every download has ended, it is only a draft."""
        facts = self.read_facts()
        if self._last_plan is None or self._last_plan.facts != facts:
            self._last_plan = make_plan(self.host.site, facts)
        return self._last_plan

    def describe_build(self, plan: Plan) -> Build:
        """Describe the build that a plan makes, for activate.sh and the modulefiles."""
        return Build(self.host, plan, plan.folder, plan.prefix, self.request.entry)

    def make_pip(self, prefix: str | Path) -> Pip:
        """Make the pip of an environment, with the user's settings."""
        return Pip(self.executor, str(prefix), self.host.site.paths.cache, self.run.say)

    def make_conda(self, program: str = "") -> Conda:
        """Make the conda that installed the tools, or another program of its kind."""
        site = self.host.site
        program = program or self.workspace.state.tools.conda
        return Conda(program, self.executor, site.conda.channels, site.paths.cache / "conda")

    def _identify_copied_wheels(self) -> str:
        """Hash the wheels of the build that is being copied. Return an empty string if this run makes no copy."""
        if not self.request.copy_of:
            return ""
        original = Manifest.read(Path(self.request.copy_of))
        return fingerprint([package.sha256 for package in original.packages.values()], original.awaits_gpu)


class Step:
    """One step of a run. It is skipped while its fingerprint holds and what it made is still there."""

    # The name by which --until includes the step.
    stage: str
    # The step is shown and recorded under this name, or else under its stage's.
    title = ""
    # This is shown after any failure of the step.
    advice = ""

    def __init__(self, context: Context, package: str = "") -> None:
        self.context = context
        self.package = package
        self.site = context.host.site
        self.layout = context.host.layout
        self.say = context.run.say
        self.name = f"{self.title or self.stage} {package}".strip()

    @property
    def tree(self) -> SourceTree:
        return self.context.trees[self.package]

    def fingerprint(self) -> str:
        """Hash everything that the step's result depends on."""
        raise NotImplementedError

    def is_intact(self) -> bool:
        """Tell quickly whether the step's result is still there. A step that cannot tell runs every time."""
        return False

    def is_damaged(self) -> bool:
        """Look more closely than `is_intact`. A build with nothing to do is spared this."""
        return False

    def is_needed(self) -> bool:
        """Tell whether the step's record is missing or outdated, or its result is gone. `is_damaged` looks closer."""
        record = self.context.workspace.state.steps.get(self.name)
        if record is None or record.fingerprint != self.fingerprint():
            return True
        return not self.is_intact()

    def run(self) -> object:
        """Do the work. A download returns a dataclass with the facts that it has found, which is recorded."""
        raise NotImplementedError


class DownloadStep(Step):
    """A step that may use the network. It runs on the login node, before the plan is final."""

    @property
    def draft(self) -> Plan:
        """Return the plan as far as the earlier downloads determine it."""
        return self.context.make_plan()


class BuildStep(Step):
    """A step that follows the final plan, and needs no network."""

    def __init__(self, context: Context, plan: Plan, package: str = "") -> None:
        super().__init__(context, package)
        self.plan = plan

    @property
    def planned(self) -> PackagePlan:
        return self.plan.packages[self.package]

    def fingerprint(self) -> str:
        """Return the build's id, so that any change of the plan repeats the step."""
        return self.plan.id

    def make_compiling_executor(self, package: PackagePlan) -> Executor:
        """Make an executor with the variables of a package's compile."""
        return self.context.executor.with_env(self.context.host.make_compile_variables(self.plan, package))
