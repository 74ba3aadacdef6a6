"""A build in a container: hpctorch runs itself inside, so that every step sees the image's files.

The lock, the run's record and Slurm stay outside. The inner process reports to the outer one in lines of JSON.
"""

import contextlib
import json
import os
import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from importlib import metadata
from pathlib import Path

import msgspec

import hpctorch
from hpctorch.cluster import container, shell
from hpctorch.envs import conda
from hpctorch.errors import BuildError, CommandFailed, HpctorchError, reported
from hpctorch.finding import Finding
from hpctorch.jobs.local import LocalRunner
from hpctorch.plan import pip
from hpctorch.plan.identity import fingerprint
from hpctorch.plan.layout import Layout
from hpctorch.plan.variables import matching, without
from hpctorch.site.expand import escape, expand
from hpctorch.site.profile import strict_sections
from hpctorch.system import files
from hpctorch.system.executor import Executor, Log
from hpctorch.text import last_lines
from hpctorch.workspace.request import Request
from hpctorch.workspace.reuse import stores_of
from hpctorch.workspace.runs import Result, RunRecord
from hpctorch.workspace.state import Workspace

MARK = "hpctorch-event "
# conda-forge's Python runs on a glibc as old as any image's. The host's need not.
INNER_PYTHON = "3.12"


def inner_hpctorch(layout: Layout) -> list[str]:
    return [str(layout.inner_python / "bin/python"), "-I", "-m", "hpctorch"]


@dataclass(frozen=True)
class Order:
    """From the outer process to the inner one."""

    request: Request
    submits: bool
    run: str
    variables: dict[str, str]


@dataclass(frozen=True)
class Ending:
    result: Result
    exit_code: int
    findings: list[Finding]


class ContainerRunner:
    def __init__(self, request: Request, *, submits: bool) -> None:
        self.request, self.submits, self.caller = request, submits, request.caller
        self.site = request.profile.site(self.caller, strict=strict_sections(submits))
        # The modules are the host's, and may be what provides the runtime. `setup` runs inside.
        self.env = shell.enter(replace(self.site, setup=()), self.caller).env
        self.workspace = Workspace(self.site.paths.workspace)
        self.layout = self.workspace.layout

    def nothing_to_do(self) -> str:
        return ""  # only the inner process can tell

    def run(self, run: RunRecord, findings: list[Finding]) -> Result:
        start, entry = self._prepare(run)
        tree = {section: content for section, content in self.request.profile.tree.items() if section != "modules"}
        inner = replace(self.request, profile=replace(self.request.profile, tree=tree), entry=entry)
        order, relay, endings = run.folder / "inside.json", Log(run.folder / "container.log"), list[Ending]()
        files.write_record(order, Order(inner, self.submits, run.name, self._variables()), files.PRIVATE)

        def on_line(line: str) -> None:
            kind, content = json.loads(line.removeprefix(MARK)) if line.startswith(MARK) else ("", "")
            if kind == "show":
                run.show(*content)
            elif kind == "say":
                self.workspace.read()  # a step may have finished, which counts towards a requeue
                run.say(content)
            elif kind == "end":
                endings.append(msgspec.convert(content, Ending))

        try:
            command = [*start, *inner_hpctorch(self.layout), "build", "--inside", str(order)]
            Executor(self.env, relay).run(command, self.layout.root, on_line)
        except CommandFailed as error:
            raise BuildError(f"the container failed: {error}\n{last_lines(files.text_of(relay.path), 8)}") from None
        finally:
            order.unlink()  # it holds the caller's environment
        findings += endings[0].findings
        if endings[0].exit_code:
            raise reported(endings[0].result.message, endings[0].exit_code)
        return endings[0].result

    def _prepare(self, run: RunRecord) -> tuple[list[str], list[str]]:
        """The commands that enter the container: for this build, and for the jobs that will use it."""
        settings, executor = self.site.container, Executor(self.env, run.log)
        assert settings
        runtime = container.program(settings, executor)
        try:
            image = container.local_image(settings, executor, self.layout.images)
            self._install_hpctorch(executor, run)
        except CommandFailed as error:
            advice = f"{self.request.offline_advice}\nlog: {run.log.path}"
            raise BuildError(f"preparing the container failed: {error}\n{advice}") from None
        gpu = self.site.gpu.kind if self.site.gpu else ""
        usable_gpu = gpu if gpu == container.visible_gpu() else ""
        # Apptainer only warns about a missing GPU. The others refuse to start.
        always_gpu = gpu if settings.runtime in container.APPTAINER_LIKE else usable_gpu
        kept = [str(self.layout.root), *(self._existing([self.site.conda.env]) if self.site.conda.in_place else [])]
        start = container.command(settings, runtime, image, self._binds(), usable_gpu, isolated=True)
        return start, container.command(settings, runtime, image, kept, always_gpu, isolated=False)

    def _variables(self) -> dict[str, str]:
        named, env = self.request.profile.variables(without=("setup",)), shell.scrubbed(self.caller)
        return {
            **without(env, "host_only"),
            **{name: value for name, value in self.caller.items() if name in named and name.startswith("SLURM_")},
            **matching(env, "of_the_job"),
            "MAMBA_EXE": str(self.layout.inner_python / "bin/micromamba"),
        }

    def _binds(self) -> list[str]:
        """The host's files that the profile names."""
        site = self.site
        site.paths.cache.mkdir(parents=True, exist_ok=True)
        sources = [package.source.removeprefix("file://") for package in site.packages]
        patches = [patch for package in site.packages for patch in package.patches]
        named = self._existing([*sources, *patches, site.mpi.tarball, site.conda.env, str(site.torch.prebuilt)])
        stores = stores_of(site, self.caller)
        with contextlib.suppress(OSError):
            for store in stores[-1:]:
                store.create()
        named += self._existing([escape(str(store.root)) for store in stores])
        return [str(site.paths.workspace), str(site.paths.cache), *named]

    def _existing(self, templates: list[str]) -> list[str]:
        paths = [expand(template, self.caller, strict=False) for template in templates]
        return [path for path in paths if os.path.isabs(path) and os.path.exists(path)]

    def _install_hpctorch(self, executor: Executor, run: RunRecord) -> None:
        prefix, settings, cache = self.layout.inner_python, self.site.conda, self.site.paths.cache
        site_packages = prefix / f"lib/python{INNER_PYTHON}/site-packages"
        required = [line for line in metadata.requires("hpctorch") or () if "extra ==" not in line]
        stamp, wanted = prefix / "hpctorch-requirements", fingerprint(INNER_PYTHON, required)
        if files.text_of(stamp) != wanted:
            run.show("preparing the container")
            own = self.layout.tools / "micromamba"
            program = conda.find_program(settings, executor, own)
            program = program or conda.install_micromamba(own, settings.channels, cache / "rattler", os.environ)
            manager = conda.Conda(program, executor, settings.channels, cache / "conda")
            manager.create(prefix, [f"python={INNER_PYTHON}", "pip", "micromamba"])
            # Wheels for the oldest glibc, as the image's may be older than the host's.
            portable = [f"--platform={tag}_{os.uname().machine}" for tag in ("manylinux2014", "manylinux2010")]
            options = [*portable, "--only-binary=:all:", "--no-compile", "--upgrade", f"--target={site_packages}"]
            executor.run(pip.online(prefix, cache, "install", *options, *required))
            files.write_text(stamp, wanted)
        copy = site_packages / "hpctorch"
        files.remove(copy)
        shutil.copytree(Path(hpctorch.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))


class _Relay(RunRecord):
    """The outer process keeps the record. Both write to the one log."""

    def __init__(self, layout: Layout, name: str, send: Callable[[str, object], None]) -> None:
        super().__init__(layout, name)
        self.send = send

    def say(self, text: str) -> None:
        self.send("say", text)

    def show(self, step: str, done: int = 0, total: int = 0, share: float = 0) -> None:
        self.send("show", [step, done, total, share])


def run_inside(path: Path, emit: Callable[[str], None]) -> None:
    def send(kind: str, content: object) -> None:
        emit(MARK + json.dumps([kind, content]))

    order, findings = files.read_record(path, Order), list[Finding]()
    # The image's own settings win, as they would for anyone who enters it. The home is the caller's.
    os.environ.update({**order.variables, **os.environ, "HOME": order.variables.get("HOME", "/")})
    try:
        runner = LocalRunner(order.request, submits=order.submits)
        ending = Ending(runner.run(_Relay(runner.host.layout, order.run, send), findings), 0, findings)
    except (HpctorchError, OSError) as error:
        ending = Ending(Result(str(error)), getattr(error, "exit_code", 1), findings)
    send("end", asdict(ending))
