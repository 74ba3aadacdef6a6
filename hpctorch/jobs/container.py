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
from hpctorch.errors import BuildError, CommandFailed, HpctorchError, rebuild_error
from hpctorch.finding import select_faults
from hpctorch.jobs.local import LocalRunner
from hpctorch.plan import pip
from hpctorch.plan.identity import fingerprint
from hpctorch.plan.layout import Layout
from hpctorch.plan.variables import omit_variables, select_variables
from hpctorch.site.expand import escape, expand
from hpctorch.site.profile import list_strict_sections
from hpctorch.steps.check import ChecksFailed
from hpctorch.system import files
from hpctorch.system.executor import Executor, Log
from hpctorch.text import indent_last_lines
from hpctorch.workspace.request import Request
from hpctorch.workspace.reuse import list_stores
from hpctorch.workspace.runs import Result, RunRecord
from hpctorch.workspace.state import Workspace

MARK = "hpctorch-event "
# conda-forge's Python runs on a glibc as old as any image's. The host's need not.
INNER_PYTHON = "3.12"


def make_inner_command(layout: Layout) -> list[str]:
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
    """From the inner process to the outer one, when it ends."""

    result: Result
    exit_code: int


class ContainerRunner:
    def __init__(self, request: Request, *, submits: bool) -> None:
        self.request = request
        self.submits = submits
        self.caller = request.caller
        self.site = request.profile.site(self.caller, strict=list_strict_sections(submits))
        # The modules are the host's, and may be what provides the runtime. `setup` runs inside.
        self.env = shell.load_site_environment(replace(self.site, setup=()), self.caller).env
        self.workspace = Workspace(self.site.paths.workspace)
        self.layout = self.workspace.layout

    def report_if_up_to_date(self) -> str:
        return ""  # only the inner process can tell

    def run(self, run: RunRecord) -> Result:
        start, entry = self._prepare(run)
        tree = {section: content for section, content in self.request.profile.tree.items() if section != "modules"}
        inner = replace(self.request, profile=replace(self.request.profile, tree=tree), entry=entry)
        order = run.folder / "inside.json"
        relay = Log(run.folder / "container.log")
        endings: list[Ending] = []
        files.write_record(order, Order(inner, self.submits, run.name, self._select_variables()), files.PRIVATE)

        def on_line(line: str) -> None:
            if not line.startswith(MARK):
                return
            kind, content = json.loads(line.removeprefix(MARK))
            if kind == "show":
                run.show(*content)
            elif kind == "say":
                self.workspace.read()  # a step may have finished, which counts towards a requeue
                run.say(content)
            elif kind == "end":
                endings.append(msgspec.convert(content, Ending))

        try:
            command = [*start, *make_inner_command(self.layout), "build", "--inside", str(order)]
            Executor(self.env, relay).run(command, self.layout.root, on_line)
        except CommandFailed as error:
            raise BuildError(
                f"the container failed: {error}\n{indent_last_lines(files.read_text_or_empty(relay.path), 8)}"
            ) from None
        finally:
            order.unlink()  # it holds the caller's environment
        result = endings[0].result
        if select_faults(result.findings):
            raise ChecksFailed(result.message, result.findings)
        if endings[0].exit_code:
            raise rebuild_error(result.message, endings[0].exit_code)
        return result

    def _prepare(self, run: RunRecord) -> tuple[list[str], list[str]]:
        """Prepare the image, and return the commands that enter it: one for this build, and one for later jobs."""
        settings = self.site.container
        executor = Executor(self.env, run.log)
        assert settings
        runtime = container.find_container_runtime(settings, executor)
        try:
            image = container.prepare_image(settings, executor, self.layout.images)
            self._install_hpctorch(executor, run)
        except CommandFailed as error:
            advice = f"{self.request.offline_advice}\nlog: {run.log.path}"
            raise BuildError(f"preparing the container failed: {error}\n{advice}") from None
        gpu = self.site.gpu.kind if self.site.gpu else ""
        usable_gpu = gpu if gpu == container.detect_gpu_kind() else ""
        # Apptainer only warns about a missing GPU. The others refuse to start.
        always_gpu = gpu if settings.runtime in container.APPTAINER_LIKE else usable_gpu
        kept = [
            str(self.layout.root),
            *(self._select_existing([self.site.conda.env]) if self.site.conda.in_place else []),
        ]
        start = container.make_container_prefix(settings, runtime, image, self._list_binds(), usable_gpu, isolated=True)
        return start, container.make_container_prefix(settings, runtime, image, kept, always_gpu, isolated=False)

    def _select_variables(self) -> dict[str, str]:
        """Select the caller's variables that the inner process gets."""
        named = self.request.profile.variables(without=("setup",))
        env = shell.scrub_environment(self.caller)
        return {
            **omit_variables(env, "host_only"),
            **{name: value for name, value in self.caller.items() if name in named and name.startswith("SLURM_")},
            **select_variables(env, "of_the_job"),
            "MAMBA_EXE": str(self.layout.inner_python / "bin/micromamba"),
        }

    def _list_binds(self) -> list[str]:
        """List the host's files that the profile names."""
        site = self.site
        site.paths.cache.mkdir(parents=True, exist_ok=True)
        sources = [package.source.removeprefix("file://") for package in site.packages]
        patches = [patch for package in site.packages for patch in package.patches]
        named = self._select_existing([*sources, *patches, site.mpi.tarball, site.conda.env, str(site.torch.prebuilt)])
        stores = list_stores(site, self.caller)
        with contextlib.suppress(OSError):
            for store in stores[-1:]:
                store.create()
        named += self._select_existing([escape(str(store.root)) for store in stores])
        return [str(site.paths.workspace), str(site.paths.cache), *named]

    def _select_existing(self, templates: list[str]) -> list[str]:
        paths = [expand(template, self.caller, strict=False) for template in templates]
        return [path for path in paths if os.path.isabs(path) and os.path.exists(path)]

    def _install_hpctorch(self, executor: Executor, run: RunRecord) -> None:
        """Install this very hpctorch into the workspace, with a Python that runs in any image."""
        prefix = self.layout.inner_python
        settings = self.site.conda
        cache = self.site.paths.cache
        site_packages = prefix / f"lib/python{INNER_PYTHON}/site-packages"
        required = [line for line in metadata.requires("hpctorch") or () if "extra ==" not in line]
        stamp = prefix / "hpctorch-requirements"
        wanted = fingerprint(INNER_PYTHON, required)
        if files.read_text_or_empty(stamp) != wanted:
            run.show("preparing the container")
            own = self.layout.tools / "micromamba"
            program = conda.find_program(settings, executor, own)
            program = program or conda.install_micromamba(own, settings.channels, cache / "downloads", os.environ)
            manager = conda.Conda(program, executor, settings.channels, cache / "conda")
            manager.create(prefix, [f"python={INNER_PYTHON}", "pip", "micromamba"])
            # Wheels for the oldest glibc, as the image's may be older than the host's.
            portable = [f"--platform={tag}_{os.uname().machine}" for tag in ("manylinux2014", "manylinux2010")]
            options = [*portable, "--only-binary=:all:", "--no-compile", "--upgrade", f"--target={site_packages}"]
            executor.run(pip.make_online_command(prefix, cache, "install", *options, *required))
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

    order = files.read_record(path, Order)
    # The image's own settings win, as they would for anyone who enters it. The home is the caller's.
    os.environ.update({**order.variables, **os.environ, "HOME": order.variables.get("HOME", "/")})
    try:
        runner = LocalRunner(order.request, submits=order.submits)
        ending = Ending(runner.run(_Relay(runner.host.layout, order.run, send)), 0)
    except ChecksFailed as error:
        ending = Ending(Result(str(error), findings=list(error.findings)), error.exit_code)
    except (HpctorchError, OSError) as error:
        ending = Ending(Result(str(error)), getattr(error, "exit_code", 1))
    send("end", asdict(ending))
