"""Wheels that carry their libraries, and so install away from the workspace."""

import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.tags import platform_tags
from packaging.utils import parse_wheel_filename

from hpctorch import data
from hpctorch.cluster import shell
from hpctorch.diagnose import logs
from hpctorch.diagnose.verification import Expectations, Verifier
from hpctorch.envs.wheels import WheelTool, binaries_of
from hpctorch.errors import BuildError, CommandFailed, UsageError
from hpctorch.finding import faults
from hpctorch.jobs.container import inner_hpctorch
from hpctorch.plan import pip
from hpctorch.plan.identity import fingerprint
from hpctorch.plan.layout import Layout
from hpctorch.publish.activation import RUN_SCRIPT, activated
from hpctorch.slurm import client
from hpctorch.system import elf, files, loader
from hpctorch.system.executor import Executor, Log
from hpctorch.text import last_lines
from hpctorch.workspace.lock import Lock, Owner
from hpctorch.workspace.manifest import Manifest
from hpctorch.workspace.runs import Display, Progress
from hpctorch.workspace.state import Workspace, require_build

ORIGINS = ".hpctorch-origins.json"


@dataclass(frozen=True)
class Choices:
    bundle: Sequence[str] = ()  # patterns that go in although they usually stay outside
    exclude: Sequence[str] = ()
    patchelf: str = ""
    force: bool = False
    is_inside: bool = False  # this is the process in the container


@dataclass(frozen=True)
class Packed:
    wheels: list[str]
    target_provides: dict[str, list[str]]


def pack(workspace: Workspace, build_id: str, out: Path, choices: Choices, display: Display) -> Packed:
    """Nothing reaches `out` unless every wheel has passed."""
    if not (build_id := build_id or workspace.current):
        raise UsageError("there is no verified build yet")
    require_build(build_id, workspace.verified())
    folder = workspace.layout.builds / build_id
    if workspace.manifest(build_id).official:
        raise UsageError(
            f"build {build_id} uses the official wheels, so pack has nothing to make; it needs a source build"
        )
    if not (choices.patchelf or workspace.layout.tools.exists()):
        raise UsageError("`clean --all` has removed the tools that pack needs; run `hpctorch build` again first")
    workspace.layout.tmp.mkdir(0o700 if workspace.state.is_guarded else 0o777, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="pack-", dir=workspace.layout.tmp) as scratch:
        Lock(Path(scratch, "lock")).acquire(Owner("pack", job=client.JobEnvironment().id))  # against `clean`
        if (folder / RUN_SCRIPT).exists() and not choices.is_inside:
            display.show(Progress("packing in the container"))
            packed = _pack_in_container(folder, Path(scratch), choices)
        else:
            packed = _Packer(folder, Path(scratch), choices, display).pack()
        _deliver(list(map(Path, packed.wheels)), folder, out, force=choices.force)
    return Packed([str(out / Path(wheel).name) for wheel in packed.wheels], packed.target_provides)


def _deliver(wheels: Sequence[Path], build: Path, out: Path, *, force: bool) -> None:
    """Two builds of one version give wheels of one name, so the folder has a record of whose each one is."""
    record = out / ORIGINS
    origins = files.read_record(record, dict[str, tuple[str, str]])
    for path in (out / wheel.name for wheel in wheels if not force):
        if path.exists() and origins.get(path.name) != (fingerprint(build), files.digest(path)):
            raise UsageError(f"{path} is not from build {build.name}; choose another --out, or replace it with --force")
    for wheel in wheels:
        with files.replacing(out / wheel.name) as fresh:
            shutil.copyfile(wheel, fresh)
        origins[wheel.name] = fingerprint(build), files.digest(wheel)
        files.write_record(record, origins)


def _pack_in_container(folder: Path, scratch: Path, choices: Choices) -> Packed:
    layout = Layout.around(folder)
    options = [
        f"--workspace={layout.root}",
        f"--build={folder.name}",
        f"--out={scratch}",
        f"--patchelf={choices.patchelf}",
    ]
    options += [*(f"--bundle={each}" for each in choices.bundle), *(f"--exclude={each}" for each in choices.exclude)]
    command = [str(folder / RUN_SCRIPT), *inner_hpctorch(layout), "pack", "--inside", "--json", *options]
    answer = Executor().capture(*command, cwd=scratch, timeout=None)
    if not answer.ok:
        raise BuildError(f"packing in the container failed:\n{last_lines(answer.err)}")
    return Packed(**json.loads(answer.out))


class _Packer:
    def __init__(self, folder: Path, scratch: Path, choices: Choices, display: Display) -> None:
        self.folder, self.scratch, self.display = folder, scratch, display
        self.layout, self.manifest = Layout.around(folder), Manifest.read(folder)
        self.log = Log(self.layout.logs / f"pack-{folder.name}.log")
        self.log.path.unlink(missing_ok=True)
        self.executor = Executor({**shell.scrubbed(os.environ), "TMPDIR": str(scratch)}, self.log)
        patchelf = Path(choices.patchelf or self.layout.tools_bin / "patchelf")
        self.tool = WheelTool(self.executor, self.manifest.prefix, patchelf)
        usual = data.libraries().stay_outside
        self.outside = {
            **{kind: [each for each in usual[kind] if not _overlaps(each, choices.bundle)] for kind in usual},
            "what you excluded": list(choices.exclude),
        }

    def pack(self) -> Packed:
        originals = [self.folder / "wheels" / name for name in self.manifest.wheels]
        wheels: list[Path] = []
        binaries: list[Path] = []
        try:
            for original in originals:
                self.display.show(Progress(f"packing {original.name.partition('-')[0]}"))
                # A later wheel uses the libraries of an earlier one, which it must not carry again.
                is_pure = original.name.endswith("-any.whl")
                wheels.append(original if is_pure else self._repair(original, [path.name for path in binaries]))
                binaries += binaries_of(
                    wheels[-1], self.tool.unpack(wheels[-1], self.scratch / "packed" / original.name)
                )
            if misaligned := [path.name for path in binaries if elf.is_misaligned(path)]:
                raise BuildError(
                    f"no wheel was written: a LOAD segment is misaligned in {', '.join(misaligned)},"
                    " so glibc 2.34 and older would refuse it.\n"
                    "fix: patchelf 0.18 does that; use 0.17.2, and libraries that 0.18 has not touched"
                )
            provides = self._left_to_the_target(wheels, binaries)
            self.display.show(Progress("trying them in a clean environment"))
            self._prove(wheels)
        except CommandFailed as error:
            with self.log.path.open("rb") as log:
                lines = [f"no wheel was written: {error}", *map(str, logs.explain(log)), f"log: {self.log.path}"]
            raise BuildError("\n".join(lines)) from None
        return Packed(list(map(str, wheels)), provides)

    def _without_our_folders(self, original: Path) -> tuple[Path, list[str]]:
        """A copy whose RPATHs name no folder of this machine, and the folders that they named."""

        def relative(entries: list[str]) -> list[str]:
            return [entry for entry in entries if not os.path.isabs(entry)]

        tree, named = self.tool.unpack(original, self.scratch / "original"), list[str]()
        for binary in binaries_of(original, tree):
            named += filter(os.path.isabs, loader.edit_rpath(self.executor, self.tool.patchelf, binary, relative))
        self.tool.pack(tree, self.scratch / original.name)
        return self.scratch / original.name, named

    def _repair(self, original: Path, provided: Sequence[str]) -> Path:
        wheel, named = self._without_our_folders(original)
        tools, out = self.scratch / "bin", self.scratch / "repaired" / original.name
        files.replace_symlink(tools / "patchelf", self.tool.patchelf)
        # In the order of the installed build: the site's folders, its own environment, then the modules'.
        of_site = [folder for folder in named if not Path(folder).is_relative_to(self.layout.environment)]
        enter = activated(self.folder / "activate.sh")
        of_modules = self.executor.output(*enter, "/bin/sh", "-c", 'printf %s "${LD_LIBRARY_PATH-}"')
        variables = {
            "AUDITWHEEL_LD_LIBRARY_PATH": ":".join(filter(None, [*of_site, f"{self.manifest.prefix}/lib", of_modules])),
            "PATH": f"{tools}:{self.executor.env.get('PATH', os.defpath)}",
        }
        excluded = [f"--exclude={pattern}" for patterns in (*self.outside.values(), provided) for pattern in patterns]
        command = [sys.executable, "-m", "auditwheel", "repair", "--plat=auto", *excluded, f"--wheel-dir={out}"]
        self.executor.with_env(variables).run([*command, wheel], self.scratch)
        wheel.unlink()
        if is_tagged_too_new((repaired := next(out.glob("*.whl"))).name):
            self.tool.retag(repaired, f"linux_{os.uname().machine}")
        return next(out.glob("*.whl"))

    def _prove(self, wheels: Sequence[Path]) -> None:
        """In a new venv. activate.sh supplies the MPI. A bundled library has a new name, so no other can stand in."""
        manifest, venv = self.manifest, self.scratch / "venv"
        self.executor.run([f"{manifest.prefix}/bin/python", "-m", "venv", "--without-pip", venv])
        # The NumPy that it was built with, since an old torch does not say that it needs NumPy 1.
        numpy = [f"numpy=={name.split('-')[1]}" for name in manifest.environment if re.match(r"numpy-\d", name)]
        options = [
            "--no-cache-dir",
            f"--python={venv}/bin/python",
            "install",
            "--no-compile",
            *(numpy[:1] or ["numpy"]),
        ]
        self.executor.run(pip.command(manifest.prefix, *options, *wheels))
        expected = Expectations(manifest.packages["torch"].version, "torchvision" in manifest.packages)
        enter = activated(self.folder / "activate.sh")
        findings = Verifier(self.executor, enter, venv, expected, self.scratch, str(venv / "bin/python")).alone()
        if failed := faults(findings):
            raise CommandFailed("\n".join(["they do not work in a clean environment", *map(str, failed)]))

    def _left_to_the_target(self, wheels: Sequence[Path], binaries: Sequence[Path]) -> dict[str, list[str]]:
        carried = {path.name for path in binaries}
        needed = sorted({name for path in binaries for name in elf.needed(path)} - carried)
        provides = {
            kind: [name for name in needed if _overlaps(name, patterns)] for kind, patterns in self.outside.items()
        }
        # The trial's Python would find these in the build's environment, so the trial cannot miss them.
        allowed = [*data.libraries().on_every_system, *(name for names in provides.values() for name in names)]
        if stray := [name for name in needed if not _overlaps(name, allowed)]:
            raise BuildError(f"no wheel was written: they need {', '.join(stray)}, which auditwheel did not bundle")
        versions = {version for path in binaries for version in elf.needed_versions(path)}
        # pip goes by the tag, which may ask for more than the symbols do.
        versions |= {
            f"GLIBC_2.{minor}" for wheel in wheels for minor in re.findall(r"manylinux_2_(\d+)", wheel.name)[:1]
        }
        provides["the system"] = list(_system_needs(versions))
        tags = {name.split("-")[2] for name in self.manifest.wheels}
        provides["Python"] = sorted(tag for tag in tags if tag.startswith("cp"))
        return {kind: names for kind, names in provides.items() if names}


def is_tagged_too_new(wheel: str) -> bool:
    """A module's libstdc++ may be newer than the system's. auditwheel then picks a tag that pip refuses even here."""
    return not {tag.platform for tag in parse_wheel_filename(wheel)[3]} & set(platform_tags())


def _system_needs(versions: set[str]) -> Iterator[str]:
    for family, library in (("GLIBC", "glibc {}"), ("GLIBCXX", "a libstdc++ with GLIBCXX_{}")):
        if newest := elf.newest(versions, family):
            yield library.format(".".join(map(str, newest)))


def _overlaps(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) or fnmatchcase(pattern, name) for pattern in patterns)
