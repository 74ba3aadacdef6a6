"""Wheels that carry their libraries, and so install away from the workspace."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.tags import platform_tags
from packaging.utils import parse_wheel_filename

from hpctorch.data import table
from hpctorch.diagnose import logs
from hpctorch.diagnose.finding import faults
from hpctorch.diagnose.verification import Expectations, Verifier
from hpctorch.errors import BuildError, CommandFailed, UsageError
from hpctorch.host import elf, files, shell, slurm
from hpctorch.host.executor import Executor, Log
from hpctorch.host.lock import Lock, Owner
from hpctorch.plan.identity import fingerprint
from hpctorch.steps.activation import RUN_SCRIPT, activated
from hpctorch.steps.contained import inner_hpctorch
from hpctorch.steps.run import Display, Progress
from hpctorch.text import last_lines, suggest
from hpctorch.workspace.manifest import Manifest
from hpctorch.workspace.state import Workspace

ORIGINS = ".hpctorch-origins.json"


@dataclass(frozen=True)
class Choices:
    bundle: Sequence[str] = ()  # patterns that go in although they usually stay outside
    exclude: Sequence[str] = ()
    patchelf: str = ""
    force: bool = False


@dataclass(frozen=True)
class Packed:
    wheels: list[str]
    target_provides: dict[str, list[str]]


def pack(
    workspace: Workspace,
    build_id: str | None,
    out: Path,
    choices: Choices,
    display: Display,
    *,
    is_inside: bool = False,
) -> Packed:
    """Nothing reaches `out` unless every wheel has passed."""
    build_id = build_id or workspace.current
    if build_id not in workspace.verified():
        known = workspace.verified()
        raise UsageError(
            f"no build '{build_id}'; {suggest(build_id, known)}" if build_id else "there is no verified build yet"
        )
    folder = workspace.layout.builds / build_id
    workspace.layout.tmp.mkdir(0o700 if workspace.is_guarded else 0o777, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="pack-", dir=workspace.layout.tmp) as scratch:
        Lock(Path(scratch, "lock")).acquire(Owner("pack", job=slurm.enclosing_job(os.environ)))  # against `clean`
        if (folder / RUN_SCRIPT).exists() and not is_inside:
            display.show(Progress("packing in the container"))
            packed = _pack_in_container(workspace, folder, Path(scratch), choices)
        else:
            packed = _Packer(workspace, folder, Path(scratch), choices, display).pack()
        _deliver(list(map(Path, packed.wheels)), folder, out, force=choices.force)
    return Packed([str(out / Path(wheel).name) for wheel in packed.wheels], packed.target_provides)


def _deliver(wheels: Sequence[Path], build: Path, out: Path, *, force: bool) -> None:
    """Two builds of one version give wheels of one name, so the folder has a record of whose each one is."""
    record = out / ORIGINS
    origins = files.read_record(record)
    for path in (out / wheel.name for wheel in wheels if not force):
        if path.exists() and origins.get(path.name) != [fingerprint(build), files.digest(path)]:
            raise UsageError(f"{path} is not from build {build.name}; choose another --out, or replace it with --force")
    for wheel in wheels:
        with files.replacing(out / wheel.name) as fresh:
            shutil.copyfile(wheel, fresh)
        origins[wheel.name] = [fingerprint(build), files.digest(wheel)]
        files.write_record(record, origins)


def _pack_in_container(workspace: Workspace, folder: Path, scratch: Path, choices: Choices) -> Packed:
    options = [
        *(
            f"--workspace={workspace.layout.root}",
            f"--build={folder.name}",
            f"--out={scratch}",
            f"--patchelf={choices.patchelf}",
        ),
        *(f"--bundle={pattern}" for pattern in choices.bundle),
        *(f"--exclude={pattern}" for pattern in choices.exclude),
    ]
    command = [str(folder / RUN_SCRIPT), *inner_hpctorch(workspace.layout), "pack", "--inside", "--json", *options]
    answer = Executor().ask(*command, cwd=scratch, timeout=None)
    if not answer.ok:
        raise BuildError(f"packing in the container failed:\n{last_lines(answer.err)}")
    return Packed(**json.loads(answer.out))


class _Packer:
    def __init__(self, workspace: Workspace, folder: Path, scratch: Path, choices: Choices, display: Display) -> None:
        self.folder = folder
        self.scratch = scratch
        self.display = display
        self.manifest = Manifest.read(folder)
        self.log = Log(workspace.layout.logs / f"pack-{folder.name}.log")
        self.log.path.unlink(missing_ok=True)
        self.patchelf = choices.patchelf or str(workspace.layout.tools_bin / "patchelf")
        self.executor = Executor({**shell.scrubbed(os.environ), "TMPDIR": str(scratch)}, self.log)
        usual = table("libraries")["stay_outside"]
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
                binaries += self._unpack(wheels[-1], self.scratch / "packed" / original.name)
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

    @staticmethod
    def _unpack(wheel: Path, tree: Path) -> list[Path]:
        """Returns its ELF files."""
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.infolist():
                os.chmod(archive.extract(member, tree), (member.external_attr >> 16) & 0o777 | 0o600)
        return [tree / name for name in files.walk(tree) if elf.is_elf(tree / name)]

    def _without_our_folders(self, original: Path) -> tuple[Path, list[str]]:
        """A copy whose search paths name no folder of this machine, and the folders that they named."""
        tree, copy = self.scratch / "original" / original.name, self.scratch / original.name
        named: list[str] = []
        for path in self._unpack(original, tree):
            entries = elf.search_path(path) or []
            if absolute := [entry for entry in entries if os.path.isabs(entry)]:
                named += absolute
                kept = ":".join(entry for entry in entries if entry not in absolute)
                self.executor.run([self.patchelf, *(["--set-rpath", kept] if kept else ["--remove-rpath"]), path])
        with zipfile.ZipFile(copy, "w", strict_timestamps=False) as archive:
            for name in files.walk(tree):
                if (tree / name).is_file():
                    archive.write(tree / name, name)
        files.remove(tree)
        return copy, named

    def _repair(self, original: Path, provided: Sequence[str]) -> Path:
        wheel, named = self._without_our_folders(original)
        tools, out = self.scratch / "bin", self.scratch / "repaired" / original.name
        files.point(tools / "patchelf", self.patchelf)
        # In the order of the installed build: the site's folders, its own environment, then the modules'.
        workspace = self.folder.parent.parent
        folders = [
            *(folder for folder in named if not Path(folder).is_relative_to(workspace / "env")),
            f"{self.manifest.prefix}/lib",
        ]
        environment = self.executor.output(
            *activated(self.folder / "activate.sh"), "/bin/sh", "-c", 'printf %s "${LD_LIBRARY_PATH-}"'
        )
        searching = {"AUDITWHEEL_LD_LIBRARY_PATH": ":".join(filter(None, [*folders, environment]))}
        excluded = [f"--exclude={pattern}" for patterns in (*self.outside.values(), provided) for pattern in patterns]
        repairing = self.executor.with_env(
            {**searching, "PATH": f"{tools}:{self.executor.env.get('PATH', os.defpath)}"}
        )
        repairing.run(
            [sys.executable, "-m", "auditwheel", "repair", "--plat=auto", *excluded, f"--wheel-dir={out}", wheel],
            self.scratch,
        )
        wheel.unlink()
        repaired = next(out.glob("*.whl"))
        if is_tagged_too_new(repaired.name):
            plain = f"--platform-tag=linux_{os.uname().machine}"
            self.executor.run(
                [f"{self.manifest.prefix}/bin/python", "-m", "wheel", "tags", "--remove", plain, repaired]
            )
        return next(out.glob("*.whl"))

    def _prove(self, wheels: Sequence[Path]) -> None:
        """In a new venv. activate.sh supplies the MPI. A bundled library has a new name, so no other can stand in."""
        venv, base = self.scratch / "venv", f"{self.manifest.prefix}/bin/python"
        self.executor.run([base, "-m", "venv", "--without-pip", venv])
        options = ["--disable-pip-version-check", "--no-cache-dir", "--python", str(venv / "bin/python")]
        self.executor.run(
            [base, "-m", "pip", *options, "install", "--no-compile", "numpy" + self._numpy_limit(), *wheels]
        )
        expected = Expectations(self.manifest.packages["torch"].version, "torchvision" in self.manifest.packages)
        enter = activated(self.folder / "activate.sh")
        findings = Verifier(self.executor, enter, venv, expected, self.scratch, str(venv / "bin/python")).alone()
        if failed := faults(findings):
            raise CommandFailed("\n".join(["they do not work in a clean environment", *map(str, failed)]))

    def _numpy_limit(self) -> str:
        """The NumPy that it was built with, since an old torch does not say that it needs NumPy 1."""
        found = [name for name in self.manifest.environment if re.match(r"numpy-\d", name)]
        return f"=={found[0].split('-')[1]}" if found else ""

    def _left_to_the_target(self, wheels: Sequence[Path], binaries: Sequence[Path]) -> dict[str, list[str]]:
        carried = {path.name for path in binaries}
        needed = sorted({name for path in binaries for name in elf.needed(path)} - carried)
        provides = {
            kind: [name for name in needed if _overlaps(name, patterns)] for kind, patterns in self.outside.items()
        }
        # The trial's Python would find these in the build's environment, so the trial cannot miss them.
        allowed = [*table("libraries")["on_every_system"], *(name for names in provides.values() for name in names)]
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
