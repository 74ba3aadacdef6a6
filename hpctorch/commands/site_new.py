"""`site new`: a profile from what is in this shell."""

from __future__ import annotations

import json
import os
import re
import shlex
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from hpctorch import data
from hpctorch.cluster import modules, shell
from hpctorch.errors import BuildError, UsageError
from hpctorch.plan import versions
from hpctorch.site import lookup, schema
from hpctorch.site.expand import escape
from hpctorch.site.load import load
from hpctorch.site.model import Modules
from hpctorch.slurm import batch, client
from hpctorch.system.executor import Executor

# Given a question and the guess, it returns the answer. There is none without a terminal.
Ask = Callable[[str, str], str]
GUESSED = "# guessed"


def create(name: str, env: Mapping[str, str], ask: Ask | None) -> Path:
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII) or name.endswith(lookup.SUFFIXES):
        raise UsageError(f"{name!r} cannot name a site: use letters, digits, _ . and -, and no .yaml")
    path = lookup.own_folder(env) / f"{name}.yaml"
    for existing in filter(os.path.lexists, (path.with_name(name + suffix) for suffix in lookup.SUFFIXES)):
        raise UsageError(f"{existing} is already there; choose another name, or delete it first")
    text = "\n\n".join(filter(None, map("\n".join, _Draft(name, env, ask).sections()))) + "\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
    try:
        load(str(path), environ=env)
    except UsageError as error:
        raise UsageError(f"wrote {path}, but it needs an edit:\n{error}") from None
    return path


def _text(value: str) -> str:
    return value if re.fullmatch(r"[\w/][\w./+:-]*(?<!:)", value, re.ASCII) else json.dumps(escape(value))


class _Draft:
    def __init__(self, name: str, env: Mapping[str, str], ask: Ask | None) -> None:
        self.name, self.env, self.ask = name, env, ask
        self.executor = Executor(shell.scrubbed(env))
        self.known = data.machines()
        self.loaded = modules.loaded(env)
        self.gpu, self.gpu_home = self._toolkit()
        self.partitions = client.partitions() if client.is_installed() else []
        self.partition, self.partition_mark = self._choose_partition()

    def sections(self) -> Iterator[Sequence[str]]:
        yield [
            f"# yaml-language-server: $schema={schema.FILE}",
            f"# Check each line that is marked as guessed, then run: hpctorch site validate --load {self.name}",
            f"description: {_text(self.name)}",
        ]
        yield self._detect()
        yield list(self._modules())
        yield list(self._compilers())
        yield list(self._gpu()) if self.gpu else []
        yield self._torch()
        yield ["# paths:", "#   workspace: /project/$USER/hpctorch # on a file system that every node sees"]
        yield (
            list(self._slurm(self.partition)) if self.partition else ["# Slurm was not found: builds run on this host."]
        )

    def _guess(self, question: str, guess: str, reason: str) -> tuple[str, str]:
        """The value, and the comment for its line."""
        return (self.ask(question, guess) or guess, "") if self.ask else (guess, f" {GUESSED}: {reason}")

    def _detect(self) -> list[str]:
        named = next((name for name in self.known.name_variables if self.env.get(name)), None)
        pattern = re.sub(r"\d+", "[0-9]*", socket.gethostname())
        sign = f"env: {{{named}: {json.dumps(self.env[named])}}}" if named else f"hostname: [{json.dumps(pattern)}]"
        return ["detect: # where this matches, --site can be left out", f"  {sign} {GUESSED}"]

    def _modules(self) -> Iterator[str]:
        if not self.loaded:
            return
        is_cray = any(row.when in self.env for row in self.known.wrappers)
        yield "modules:"
        if is_cray:
            yield f"  purge: false {GUESSED}: a Cray environment does not come back after a purge"
        elif any(module.is_sticky for module in self.loaded):
            yield "  purge: force # some are sticky"
        if folders := self._own_module_folders():
            yield f"  use: [{', '.join(map(_text, folders))}]"
        yield "  load: # Python, CMake and Ninja need none"
        yield from (f"    - {_text(module.name)}" for module in self.loaded if not module.was_pulled_in)

    def _own_module_folders(self) -> list[str]:
        """Those that neither a fresh login nor a module adds."""
        init = shell.find_init(Modules(), self.env)
        purged = self.executor.capture("bash", "-c", '. "$0"; module --force purge >&2; echo "$MODULEPATH"', init)
        login = Executor({}).capture("bash", "-c", '. /etc/profile >&2; echo "$MODULEPATH"')
        used = {module.folder for module in self.loaded} - set(login.out.strip().split(":"))
        return [folder for folder in reversed(purged.out.strip().split(":")) if folder.rstrip("/") in used]

    def _program(self, name: str, quote: Callable[[str], str] = str) -> str:
        """In full, if only this shell's PATH leads to it."""
        found = os.path.abspath(self.executor.which(name) or name)
        return _text(name if self.loaded or os.path.dirname(found) in os.defpath.split(":") else quote(found))

    def _compilers(self) -> Iterator[str]:
        rows = (row for row in self.known.wrappers if (row.when or "PATH") in self.env)
        row = next((row for row in rows if self.executor.which(row.cc) and self.executor.which(row.cxx)), None)
        if not row:
            raise BuildError("there is no MPI compiler wrapper on PATH; load a compiler and an MPI first")
        yield f"compilers: {{cc: {self._program(row.cc)}, cxx: {self._program(row.cxx)}}}"
        launcher = next(filter(self.executor.which, self.known.launchers), None)
        yield "mpi:"
        yield f"  launcher: {self._program(launcher, shlex.quote) if launcher else 'mpirun'} {GUESSED}"

    def _toolkit(self) -> tuple[str, str]:
        for kind, known in self.known.gpus.items():
            compiler = self.executor.which(known.compiler)
            home = Path(compiler or "/").resolve().parent.parent
            if compiler and any(any(home.glob(header)) for header in known.headers):  # a compiler alone is no toolkit
                return kind, str(home)
        return "", ""

    def _named(self, folder: str, word: str) -> str:
        """By a module's variable, so that it follows the module's version."""
        names = [name for name, value in self.env.items() if word in name.upper() and value.rstrip("/") == folder]
        return f"${min(names)}" if names and self.loaded else _text(folder)

    def _gpu(self) -> Iterator[str]:
        arch, mark = self._guess("The compute nodes' GPU architecture", *self._architecture())
        yield f"{self.gpu}: # delete this section for a CPU build"
        yield f"  home: {self._named(self.gpu_home, self.gpu.upper())}"
        yield f"  arch: [{', '.join(map(json.dumps, arch.replace(',', ' ').split()))}]{mark}"
        for name in ("cudnn", "nccl") if self.gpu == "cuda" else ():
            named = [
                value.rstrip("/") for variable, value in sorted(self.env.items()) if name.upper() in variable.upper()
            ]
            searched = map(os.path.dirname, self.env.get("LD_LIBRARY_PATH", "").split(":"))
            places = [*named, *searched, self.gpu_home, "/usr"]
            folder = next((place for place in places if place and os.path.isfile(f"{place}/include/{name}.h")), None)
            yield f"  {name}: {self._named(folder, name.upper())}" if folder else f"  # {name}: none was found"

    def _architecture(self) -> tuple[str, str]:
        """Slurm knows the compute nodes. A login node may have other GPUs."""
        described = self.partition and f"{self.partition.gres} {self.partition.features} {self.partition.name}".lower()
        known = self.known.gpus[self.gpu]
        models = known.architectures
        if found := [model for model in models if re.search(rf"(?<![a-z0-9]){model}(?![0-9])", described or "")]:
            return " ".join(sorted({models[model] for model in found})), f"Slurm says {', '.join(found)}"
        answer = self.executor.capture(*known.query, timeout=20)
        if answer.ok and (found := re.findall(known.answer, answer.out)):
            return " ".join(sorted(set(found))), "this host's GPU, which the compute nodes need not share"
        return known.usual_architecture, "no GPU was found"

    def _torch(self) -> list[str]:
        said = self.executor.capture("nvcc", "--version").out if self.gpu == "cuda" else ""
        cuda, default = re.search(r"release (\d+\.\d+)", said), data.releases().default
        suited = versions.newest_for_cuda(cuda[1]) if cuda else default
        if cuda and suited != default:
            return ["torch:", f"  version: {suited} {GUESSED}: the newest for CUDA {cuda[1]}"]
        return ["# torch:", f"#   version: {default} # the default; or give a source"]

    def _choose_partition(self) -> tuple[client.Partition | None, str]:
        if not self.partitions:
            return None, ""
        best = min(self.partitions, key=lambda each: (bool(each.gpus) != bool(self.gpu), not each.is_default))
        by_name = {each.name: each for each in self.partitions}
        others = [f"{each.name} ({each.limit})" for each in self.partitions if each is not best]
        reason = f"there are also {', '.join(others[:6])}" if others else "there is no other"
        name, mark = self._guess(f"The partition to build in ({', '.join(by_name)})", best.name, reason)
        if name not in by_name:
            raise UsageError(f"there is no partition '{name}'; nothing was written")
        return by_name[name], mark

    def _slurm(self, partition: client.Partition) -> Iterator[str]:
        most = self.known.request
        cpus = min(partition.cpus, most["cpus"])
        seconds = min(batch.seconds_of(partition.limit) or most["hours"] * 3600, most["hours"] * 3600)
        if needs_account := client.needs_account():
            yield "inputs:\n  account:\n    help: the project to charge\n    default: $SLURM_JOB_ACCOUNT\n"
        yield "slurm:"
        yield from ["  account: ${account}"] if needs_account else []
        yield f"  partition: {_text(partition.name)}{self.partition_mark}"
        yield from [f"  gres: gpu:{min(partition.gpus, most['gpus'])}"] if self.gpu and partition.gpus else []
        yield f"  cpus-per-task: {cpus} # of {partition.cpus}"
        megabytes = int(partition.megabytes * cpus / partition.cpus * most["memory_percent"] / 100)
        yield f"  mem: {megabytes // 1024}G" if megabytes >= 1024 else "  # mem: Slurm does not say what a node has"
        yield f'  time: "{seconds // 3600:02}:{seconds // 60 % 60:02}:00" # the limit is {partition.limit}'
