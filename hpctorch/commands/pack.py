"""`hpctorch pack`: make wheels that carry their libraries, and so install away from the workspace."""

import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.tags import platform_tags
from packaging.utils import parse_wheel_filename

from hpctorch import data
from hpctorch.cluster import shell
from hpctorch.diagnose import logs
from hpctorch.diagnose.verification import Expectations, Verifier
from hpctorch.envs.wheels import WheelTool, list_wheel_binaries
from hpctorch.errors import BuildError, CommandFailed, UsageError
from hpctorch.finding import select_faults
from hpctorch.jobs.container import make_inner_command
from hpctorch.plan import pip
from hpctorch.plan.identity import fingerprint
from hpctorch.plan.layout import Layout
from hpctorch.publish.activation import RUN_SCRIPT, make_activating_command
from hpctorch.slurm import client
from hpctorch.system import elf, files, loader
from hpctorch.system.executor import Executor, Log
from hpctorch.text import indent_last_lines
from hpctorch.workspace.lock import Lock, Owner
from hpctorch.workspace.manifest import Manifest
from hpctorch.workspace.runs import Display, Progress
from hpctorch.workspace.state import Workspace, require_build

ORIGINS_FILE = ".hpctorch-origins.json"


@dataclass(frozen=True)
class PackOptions:
    bundle: Sequence[str] = ()  # patterns of libraries that go in, although they usually stay outside
    exclude: Sequence[str] = ()
    patchelf: str = ""
    force: bool = False
    is_inside: bool = False  # whether this is the process in the container


@dataclass(frozen=True)
class Packed:
    wheels: list[str]
    target_provides: dict[str, list[str]]


def pack(workspace: Workspace, build_id: str, out: Path, options: PackOptions, display: Display) -> Packed:
    """Repack a build's wheels into the folder `out`. Nothing reaches `out` unless every wheel has passed."""
    build_id = build_id or workspace.current
    if not build_id:
        raise UsageError("there is no verified build yet")
    require_build(build_id, workspace.verified())
    folder = workspace.layout.builds / build_id
    if workspace.manifest(build_id).official:
        raise UsageError(
            f"build {build_id} uses the official wheels, so pack has nothing to make; it needs a source build"
        )
    if not options.patchelf and not workspace.layout.tools.exists():
        raise UsageError("`clean --all` has removed the tools that pack needs; run `hpctorch build` again first")

    mode = 0o700 if workspace.state.is_guarded else 0o777
    workspace.layout.tmp.mkdir(mode, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="pack-", dir=workspace.layout.tmp) as scratch_name:
        scratch = Path(scratch_name)
        # The lock keeps `clean` from removing this folder.
        Lock(scratch / "lock").acquire(Owner("pack", job=client.JobEnvironment().id))
        if (folder / RUN_SCRIPT).exists() and not options.is_inside:
            display.show(Progress("packing in the container"))
            packed = _pack_in_container(folder, scratch, options)
        else:
            packed = _Packer(folder, scratch, options, display).pack()
        wheels = [Path(wheel) for wheel in packed.wheels]
        _copy_wheels(wheels, folder, out, force=options.force)
    return Packed([str(out / wheel.name) for wheel in wheels], packed.target_provides)


def _copy_wheels(wheels: Sequence[Path], build: Path, out: Path, *, force: bool) -> None:
    """Copy the wheels into `out`, and replace another build's wheel only with `force`.

    Two builds of one version give wheels of the same name, so a file in `out` records each wheel's build.
    """
    origins_file = out / ORIGINS_FILE
    origins = files.read_record(origins_file, dict[str, tuple[str, str]])
    if not force:
        for wheel in wheels:
            path = out / wheel.name
            if path.exists() and origins.get(path.name) != (fingerprint(build), files.compute_sha256(path)):
                raise UsageError(
                    f"{path} is not from build {build.name}; choose another --out, or replace it with --force"
                )
    for wheel in wheels:
        with files.replacing(out / wheel.name) as temporary:
            shutil.copyfile(wheel, temporary)
        origins[wheel.name] = (fingerprint(build), files.compute_sha256(wheel))
        files.write_record(origins_file, origins)


def _pack_in_container(folder: Path, scratch: Path, options: PackOptions) -> Packed:
    """Run `hpctorch pack` again inside the build's container, with `scratch` as its output folder."""
    layout = Layout.around(folder)
    command = [str(folder / RUN_SCRIPT), *make_inner_command(layout), "pack", "--inside", "--json"]
    command += [f"--workspace={layout.root}", f"--build={folder.name}"]
    command += [f"--out={scratch}", f"--patchelf={options.patchelf}"]
    command += [f"--bundle={pattern}" for pattern in options.bundle]
    command += [f"--exclude={pattern}" for pattern in options.exclude]
    answer = Executor().capture(*command, cwd=scratch, timeout=None)
    if not answer.ok:
        raise BuildError(f"packing in the container failed:\n{indent_last_lines(answer.err)}")
    return Packed(**json.loads(answer.out))


class _Packer:
    """Bundles the libraries into one build's wheels and tries the result, all in a scratch folder."""

    def __init__(self, folder: Path, scratch: Path, options: PackOptions, display: Display) -> None:
        self.folder = folder
        self.scratch = scratch
        self.display = display
        self.layout = Layout.around(folder)
        self.manifest = Manifest.read(folder)
        self.log = Log(self.layout.logs / f"pack-{folder.name}.log")
        self.log.path.unlink(missing_ok=True)
        self.executor = Executor({**shell.scrub_environment(os.environ), "TMPDIR": str(scratch)}, self.log)
        patchelf = Path(options.patchelf or self.layout.tools_bin / "patchelf")
        self.tool = WheelTool(self.executor, self.manifest.prefix, patchelf)
        self.excluded_by_kind = _list_excluded_libraries(options)

    def pack(self) -> Packed:
        try:
            wheels, binaries = self._repair_wheels()
            _require_aligned(binaries)
            target_provides = self._list_target_needs(wheels, binaries)
            self.display.show(Progress("trying them in a clean environment"))
            self._test_in_new_venv(wheels)
        except CommandFailed as error:
            with self.log.path.open("rb") as log:
                lines = [f"no wheel was written: {error}", *map(str, logs.explain(log)), f"log: {self.log.path}"]
            raise BuildError("\n".join(lines)) from None
        return Packed([str(wheel) for wheel in wheels], target_provides)

    def _repair_wheels(self) -> tuple[list[Path], list[Path]]:
        """Bundle the libraries into each wheel. Return the wheels, and the unpacked binaries of them all."""
        wheels: list[Path] = []
        binaries: list[Path] = []
        for name in self.manifest.wheels:
            original = self.folder / "wheels" / name
            self.display.show(Progress(f"packing {original.name.partition('-')[0]}"))
            if original.name.endswith("-any.whl"):
                wheel = original
            else:
                # A later wheel uses the libraries of an earlier wheel, and must not carry them again.
                wheel = self._repair_wheel(original, [binary.name for binary in binaries])
            wheels.append(wheel)
            tree = self.tool.unpack(wheel, self.scratch / "packed" / original.name)
            binaries += list_wheel_binaries(wheel, tree)
        return wheels, binaries

    def _repair_wheel(self, original: Path, already_bundled: Sequence[str]) -> Path:
        """Bundle a wheel's libraries with auditwheel, and return the new wheel."""
        wheel, rpath_folders = self._strip_absolute_rpaths(original)
        tools = self.scratch / "bin"
        out = self.scratch / "repaired" / original.name
        files.replace_symlink(tools / "patchelf", self.tool.patchelf)
        variables = {
            "AUDITWHEEL_LD_LIBRARY_PATH": self._make_library_path(rpath_folders),
            "PATH": f"{tools}:{self.executor.env.get('PATH', os.defpath)}",
        }
        command = [sys.executable, "-m", "auditwheel", "repair", "--plat=auto"]
        for patterns in self.excluded_by_kind.values():
            command += [f"--exclude={pattern}" for pattern in patterns]
        command += [f"--exclude={name}" for name in already_bundled]
        self.executor.with_env(variables).run([*command, f"--wheel-dir={out}", wheel], self.scratch)
        wheel.unlink()

        repaired = next(out.glob("*.whl"))
        if is_tagged_too_new(repaired.name):
            self.tool.retag(repaired, f"linux_{os.uname().machine}")
        return next(out.glob("*.whl"))  # retagging renames the file

    def _strip_absolute_rpaths(self, original: Path) -> tuple[Path, list[str]]:
        """Copy a wheel without this machine's folders in its RPATHs. Return the copy, and the removed folders."""

        def keep_relative(entries: list[str]) -> list[str]:
            return [entry for entry in entries if not os.path.isabs(entry)]

        tree = self.tool.unpack(original, self.scratch / "original")
        removed: list[str] = []
        for binary in list_wheel_binaries(original, tree):
            old_entries = loader.edit_rpath(self.executor, self.tool.patchelf, binary, keep_relative)
            removed += [entry for entry in old_entries if os.path.isabs(entry)]
        copy = self.scratch / original.name
        self.tool.pack(tree, copy)
        return copy, removed

    def _make_library_path(self, rpath_folders: Sequence[str]) -> str:
        """Join the folders in the installed build's search order: the site's, the environment's, the modules'."""
        folders = [folder for folder in rpath_folders if not Path(folder).is_relative_to(self.layout.environment)]
        folders.append(f"{self.manifest.prefix}/lib")
        enter = make_activating_command(self.folder / "activate.sh")
        modules_path = self.executor.output(*enter, "/bin/sh", "-c", 'printf %s "${LD_LIBRARY_PATH-}"')
        if modules_path:
            folders.append(modules_path)
        return ":".join(folders)

    def _list_target_needs(self, wheels: Sequence[Path], binaries: Sequence[Path]) -> dict[str, list[str]]:
        """List, by kind, what the target machine must provide. Raise if a library that should be bundled is not."""
        needed: set[str] = set()
        for binary in binaries:
            needed.update(elf.read_needed_libraries(binary))
        not_bundled = sorted(needed - {binary.name for binary in binaries})

        needs = {}
        allowed = list(data.libraries().on_every_system)
        for kind, patterns in self.excluded_by_kind.items():
            needs[kind] = [name for name in not_bundled if _overlaps_any(name, patterns)]
            allowed += needs[kind]
        # The trial cannot reveal a missing library, because its Python finds it in the build's environment.
        missing = [name for name in not_bundled if not _overlaps_any(name, allowed)]
        if missing:
            raise BuildError(f"no wheel was written: they need {', '.join(missing)}, which auditwheel did not bundle")

        needs["the system"] = _list_system_needs(wheels, binaries)
        python_tags = {name.split("-")[2] for name in self.manifest.wheels}
        needs["Python"] = sorted(tag for tag in python_tags if tag.startswith("cp"))
        return {kind: names for kind, names in needs.items() if names}

    def _test_in_new_venv(self, wheels: Sequence[Path]) -> None:
        """Install the wheels into a new venv, and run the single-process checks there.

        activate.sh supplies the MPI. A bundled library has a new name, so no other library can stand in for it.
        """
        manifest = self.manifest
        venv = self.scratch / "venv"
        python = str(venv / "bin/python")
        self.executor.run([f"{manifest.prefix}/bin/python", "-m", "venv", "--without-pip", venv])
        arguments = ["--no-cache-dir", f"--python={python}", "install", "--no-compile", _pin_numpy(manifest)]
        self.executor.run(pip.make_command(manifest.prefix, *arguments, *wheels))

        expected = Expectations(manifest.packages["torch"].version, "torchvision" in manifest.packages)
        enter = make_activating_command(self.folder / "activate.sh")
        failures = select_faults(
            Verifier(self.executor, enter, venv, expected, self.scratch, python).run_single_process_checks()
        )
        if failures:
            raise CommandFailed("\n".join(["they do not work in a clean environment", *map(str, failures)]))


def is_tagged_too_new(wheel: str) -> bool:
    """Tell whether pip on this machine would refuse the platform tags in a wheel's name.

    auditwheel picks such a tag when a module's libstdc++ is newer than the system's.
    """
    _, _, _, tags = parse_wheel_filename(wheel)
    return {tag.platform for tag in tags}.isdisjoint(platform_tags())


def _list_excluded_libraries(options: PackOptions) -> dict[str, list[str]]:
    """List, by kind, the patterns of the libraries that stay outside the wheels."""
    excluded = {}
    for kind, patterns in data.libraries().stay_outside.items():
        excluded[kind] = [pattern for pattern in patterns if not _overlaps_any(pattern, options.bundle)]
    excluded["what you excluded"] = list(options.exclude)
    return excluded


def _require_aligned(binaries: Sequence[Path]) -> None:
    misaligned = [binary.name for binary in binaries if elf.is_misaligned(binary)]
    if misaligned:
        raise BuildError(
            f"no wheel was written: a LOAD segment is misaligned in {', '.join(misaligned)},"
            " so glibc 2.34 and older would refuse it.\n"
            "fix: patchelf 0.18 does that; use 0.17.2, and libraries that 0.18 has not touched"
        )


def _list_system_needs(wheels: Sequence[Path], binaries: Sequence[Path]) -> list[str]:
    """Name the oldest glibc and libstdc++ that the wheels work with."""
    versions: set[str] = set()
    for binary in binaries:
        versions.update(elf.read_needed_versions(binary))
    # pip goes by the wheel's tag, which may ask for more than the symbols do.
    for wheel in wheels:
        tag = re.search(r"manylinux_2_(\d+)", wheel.name)
        if tag:
            versions.add(f"GLIBC_2.{tag[1]}")

    needs = []
    for family, template in (("GLIBC", "glibc {}"), ("GLIBCXX", "a libstdc++ with GLIBCXX_{}")):
        newest = elf.find_newest_version(versions, family)
        if newest:
            needs.append(template.format(".".join(map(str, newest))))
    return needs


def _pin_numpy(manifest: Manifest) -> str:
    """Return a requirement for the build's NumPy, because an old torch does not say that it needs NumPy 1."""
    for package in manifest.environment:
        if re.match(r"numpy-\d", package):
            return f"numpy=={package.split('-')[1]}"
    return "numpy"


def _overlaps_any(name: str, patterns: Sequence[str]) -> bool:
    """Tell whether the name matches any of the patterns, or is itself a pattern that matches one of them."""
    return any(fnmatchcase(name, pattern) or fnmatchcase(pattern, name) for pattern in patterns)
