"""A build in a container: hpctorch runs itself inside, so that every step sees the image's files.

The lock, the run's record and Slurm stay outside. The inner process reports to the outer one in lines of JSON.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from collections.abc import Callable
from dataclasses import asdict, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import hpctorch
from hpctorch.diagnose.finding import Finding
from hpctorch.errors import BuildError, CommandFailed, HpctorchError, reported
from hpctorch.host import conda, container, files, shell
from hpctorch.host.checkout import text_of
from hpctorch.host.executor import Executor, Log
from hpctorch.plan.identity import fingerprint
from hpctorch.plan.layout import Layout
from hpctorch.plan.variables import matching
from hpctorch.site.expand import escape, expand
from hpctorch.steps import work
from hpctorch.steps.context import Request, strict_sections
from hpctorch.steps.reuse import stores_of
from hpctorch.steps.run import Run
from hpctorch.text import last_lines
from hpctorch.workspace.state import Workspace

MARK = "hpctorch-event "
# conda-forge's Python runs on a glibc as old as any image's. The host's need not.
INNER_PYTHON = "3.12"


def inner_hpctorch(layout: Layout) -> list[str]:
    return [str(layout.inner_python / "bin/python"), "-I", "-m", "hpctorch"]


class Contained:
    """Stands where a Build would, outside the container."""

    def __init__(self, request: Request, *, submits: bool) -> None:
        self.request = request
        self.submits = submits
        self.caller = {**os.environ, **request.frozen}
        self.site = request.profile.site(self.caller, strict=strict_sections(submits))
        # The modules are the host's, and may be what provides the runtime. `setup` runs inside.
        self.host = shell.enter(replace(self.site, setup=()), self.caller).env
        self.workspace = Workspace(self.site.paths.workspace)
        self.layout = self.workspace.layout
        self.run = Run(self.layout)
        self.findings: list[Finding] = []
        self._ending: dict[str, Any] = {}

    def work(self) -> str:
        settings, executor = self.site.container, Executor(self.host, self.run.log)
        assert settings
        runtime = container.program(settings, executor)
        try:
            image = container.local_image(settings, executor, self.layout.images)
            self._install_hpctorch(executor)
        except CommandFailed as error:
            lines = [
                f"preparing the container failed: {error}",
                self.request.offline_advice,
                f"log: {self.run.log.path}",
            ]
            raise BuildError("\n".join(lines)) from None
        gpu = self.site.gpu.kind if self.site.gpu else ""
        usable_gpu = gpu if gpu and os.path.exists(container.GPU_DEVICES[gpu]) else ""
        # Apptainer only warns about a missing GPU. The others refuse to start.
        always_gpu = gpu if settings.runtime in container.APPTAINER_LIKE else usable_gpu
        kept = [str(self.layout.root), *(self._existing([self.site.conda.env]) if self.site.conda.in_place else [])]
        entry = container.command(settings, runtime, image, kept, always_gpu, isolated=False)
        start = container.command(settings, runtime, image, self._binds(), usable_gpu, isolated=True)

        tree = {section: content for section, content in self.request.profile.tree.items() if section != "modules"}
        order = self.run.folder / "inside.json"
        inner = replace(self.request, profile=replace(self.request.profile, tree=tree), entry=entry)
        inner.write(order, submits=self.submits, run=self.run.name, variables=self._variables())
        relay = Log(self.run.folder / "container.log")
        try:
            Executor(self.host, relay).run(
                [*start, *inner_hpctorch(self.layout), "build", "--inside", order], self.layout.root, self._on_line
            )
        except CommandFailed as error:
            raise BuildError(f"the container failed: {error}\n{last_lines(text_of(relay.path), 8)}") from None
        finally:
            order.unlink()  # it holds the caller's environment
        self.findings += [Finding(**finding) for finding in self._ending["findings"]]
        if self._ending["exit_code"]:
            raise reported(self._ending["message"], self._ending["exit_code"])
        return str(self._ending["message"])

    def _on_line(self, line: str) -> None:
        if not line.startswith(MARK):
            return
        kind, content = json.loads(line.removeprefix(MARK))
        if kind == "show":
            self.run.show(*content)
        elif kind == "say":
            self.workspace.read()  # a step may have finished, which counts towards a requeue
            self.run.say(content)
        else:
            self._ending = content

    def _variables(self) -> dict[str, str]:
        named = self.request.profile.variables(without=("setup",))
        env = shell.scrubbed(self.caller)
        left_out = matching(env, "host_only")
        return {
            **{name: value for name, value in env.items() if name not in left_out},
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
        named = self._existing([*sources, *patches, site.mpi.tarball, site.conda.env])
        stores = stores_of(site, self.caller)
        with contextlib.suppress(OSError):
            for store in stores[-1:]:
                store.create()
        named += self._existing([escape(str(store.root)) for store in stores])
        return [str(site.paths.workspace), str(site.paths.cache), *named]

    def _existing(self, templates: list[str]) -> list[str]:
        paths = [expand(template, self.caller, strict=False) for template in templates]
        return [path for path in paths if os.path.isabs(path) and os.path.exists(path)]

    def _install_hpctorch(self, executor: Executor) -> None:
        prefix, channels = self.layout.inner_python, self.site.conda.channels
        required = [line for line in metadata.requires("hpctorch") or () if "extra ==" not in line]
        stamp, wanted = prefix / "hpctorch-requirements", fingerprint(INNER_PYTHON, required)
        if text_of(stamp) != wanted:
            self.run.show("preparing the container")
            own, cache = self.layout.tools / "micromamba", self.site.paths.cache
            program = conda.find_program(self.site.conda, executor, own) or conda.install_micromamba(
                own, channels, cache / "rattler"
            )
            conda.Conda(program, executor, channels, cache / "conda").create(
                prefix, [f"python={INNER_PYTHON}", "pip", "micromamba"]
            )
            # Wheels for the oldest glibc, as the image's may be older than the host's.
            portable = [f"--platform={tag}_{os.uname().machine}" for tag in ("manylinux2014", "manylinux2010")]
            target = [
                "--only-binary=:all:",
                "--upgrade",
                f"--target={self._site_packages}",
                f"--cache-dir={cache / 'pip'}",
            ]
            executor.run([prefix / "bin/python", "-I", "-m", "pip", "install", *portable, *target, *required])
            files.write_text(stamp, wanted)
        copy = self._site_packages / "hpctorch"
        files.remove(copy)
        shutil.copytree(Path(hpctorch.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))

    @property
    def _site_packages(self) -> Path:
        return self.layout.inner_python / f"lib/python{INNER_PYTHON}/site-packages"


class _Relay(Run):
    """The outer process keeps the record. Both write to the one log."""

    def __init__(self, layout: Layout, name: str, send: Callable[[str, object], None]) -> None:
        super().__init__(layout, name)
        self.send = send

    def say(self, text: str) -> None:
        self.send("say", text)

    def show(self, step: str, done: int = 0, total: int = 0, share: float = 0) -> None:
        self.send("show", [step, done, total, share])


def work_inside(order: Path, emit: Callable[[str], None]) -> None:
    def send(kind: str, content: object) -> None:
        emit(MARK + json.dumps([kind, content]))

    details = files.read_record(order)
    # The image's own settings win, as they would for anyone who enters it. The home is the caller's.
    os.environ.update({**details["variables"], **os.environ, "HOME": details["variables"].get("HOME", "/")})
    findings: list[Finding] = []
    try:
        context = work.enter(Request.read(order), submits=details["submits"])
        context.run, findings = _Relay(context.layout, details["run"], send), context.findings
        ending = {"message": work.work(context), "exit_code": 0}
    except (HpctorchError, OSError) as error:
        ending = {"message": str(error), "exit_code": getattr(error, "exit_code", 1)}
    send("end", {**ending, "findings": [asdict(finding) for finding in findings]})
