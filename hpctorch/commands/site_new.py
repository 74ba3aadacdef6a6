"""`site new`: write a profile from the modules, compilers, GPUs and Slurm of this shell."""

from __future__ import annotations

import json
import os
import re
import shlex
import socket
from collections.abc import Callable, Mapping
from pathlib import Path

from hpctorch import data
from hpctorch.cluster import modules, shell
from hpctorch.errors import BuildError, UsageError
from hpctorch.plan import versions
from hpctorch.site import lookup, schema
from hpctorch.site.expand import escape
from hpctorch.site.load import load_site_profile
from hpctorch.slurm import batch, client
from hpctorch.system.executor import Executor

# Takes a question and the guess, and returns the user's answer. Without a terminal, there is no such function.
Ask = Callable[[str, str], str]
GUESSED = "# guessed"


def create_profile(name: str, env: Mapping[str, str], ask: Ask | None) -> Path:
    """Write a new profile into the user's folder of sites, and return its path.

    If the profile does not load, leave it there for the user to edit, and raise UsageError.
    """
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII) or name.endswith(lookup.SUFFIXES):
        raise UsageError(f"{name!r} cannot name a site: use letters, digits, _ . and -, and no .yaml")
    path = lookup.get_user_sites_folder(env) / f"{name}.yaml"
    for suffix in lookup.SUFFIXES:
        candidate = path.with_name(name + suffix)
        if os.path.lexists(candidate):
            raise UsageError(f"{candidate} is already there; choose another name, or delete it first")

    text = _ProfileDraft(name, env, ask).render()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
    try:
        load_site_profile(str(path), environ=env)
    except UsageError as error:
        raise UsageError(f"wrote {path}, but it needs an edit:\n{error}") from None
    return path


def _quote_yaml(value: str) -> str:
    """Write a value so that YAML and the profile's expansion leave it as it is. A plain word needs no quotes."""
    if re.fullmatch(r"[\w/][\w./+:-]*(?<!:)", value, re.ASCII):
        return value
    return json.dumps(escape(value))


class _ProfileDraft:
    """The text of a new profile. Each `_render_...` method returns the lines of one section."""

    def __init__(self, name: str, env: Mapping[str, str], ask: Ask | None) -> None:
        """Find the loaded modules and the GPU toolkit, and choose a partition, for which the user may be asked."""
        self.name = name
        self.env = env
        self.ask = ask
        self.executor = Executor(shell.scrub_environment(env))
        self.machines = data.machines()
        self.loaded_modules = modules.list_loaded_modules(env)
        self.env_without_modules = env
        if self.loaded_modules:
            self.env_without_modules = shell.read_purged_environment(env)
        self.gpu_kind, self.gpu_home = self._find_gpu_toolkit()
        self.partition, self.partition_comment = self._choose_partition()

    def render(self) -> str:
        sections = [
            self._render_header(),
            self._render_detect(),
            self._render_modules(),
            self._render_compilers(),
            self._render_gpu(),
            self._render_torch(),
            ["# paths:", "#   workspace: /project/$USER/hpctorch # on a file system that every node sees"],
            self._render_slurm(),
        ]
        return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"

    def _ask_or_guess(self, question: str, guess: str, reason: str) -> tuple[str, str]:
        """Return a value and the comment for its line. Without a terminal, the comment marks it as a guess."""
        if not self.ask:
            return guess, f" {GUESSED}: {reason}"
        return self.ask(question, guess) or guess, ""

    def _render_header(self) -> list[str]:
        return [
            f"# yaml-language-server: $schema={schema.FILE}",
            f"# Check each line that is marked as guessed, then run: hpctorch site validate --load {self.name}",
            f"description: {_quote_yaml(self.name)}",
        ]

    def _render_detect(self) -> list[str]:
        return ["detect: # where this matches, --site can be left out", f"  {self._guess_detect_rule()} {GUESSED}"]

    def _guess_detect_rule(self) -> str:
        """Return a rule that matches a variable that names the cluster, or else hosts that are named like this one."""
        for variable in self.machines.name_variables:
            if self.env.get(variable):
                return f"env: {{{variable}: {json.dumps(self.env[variable])}}}"
        pattern = re.sub(r"\d+", "[0-9]*", socket.gethostname())
        return f"hostname: [{json.dumps(pattern)}]"

    def _render_modules(self) -> list[str]:
        if not self.loaded_modules:
            return []
        lines = ["modules:"]
        is_cray = any(wrapper.when in self.env for wrapper in self.machines.wrappers)
        if is_cray:
            lines.append(f"  purge: false {GUESSED}: a Cray environment does not come back after a purge")
        elif any(module.is_sticky for module in self.loaded_modules):
            lines.append("  purge: force # some are sticky")
        folders = self._find_user_module_folders()
        if folders:
            lines.append(f"  use: [{', '.join(map(_quote_yaml, folders))}]")
        lines.append("  load: # Python, CMake and Ninja need none")
        for module in self.loaded_modules:
            if not module.was_pulled_in:
                lines.append(f"    - {_quote_yaml(module.name)}")
        return lines

    def _find_user_module_folders(self) -> list[str]:
        """List the loaded modules' folders that neither a fresh login nor another module puts on MODULEPATH."""
        login = Executor({}).capture("bash", "-c", '. /etc/profile >&2; echo "$MODULEPATH"')
        folders_after_purge = self.env_without_modules.get("MODULEPATH", "").split(":")
        folders_at_login = set(login.out.strip().split(":"))
        needed = {module.folder for module in self.loaded_modules} - folders_at_login
        return [folder for folder in reversed(folders_after_purge) if folder.rstrip("/") in needed]

    def _render_compilers(self) -> list[str]:
        cc, cxx = self._find_mpi_wrappers()
        return [
            f"compilers: {{cc: {self._format_program(cc)}, cxx: {self._format_program(cxx)}}}",
            "mpi:",
            f"  launcher: {self._guess_launcher()} {GUESSED}",
        ]

    def _find_mpi_wrappers(self) -> tuple[str, str]:
        """Return the names of the first known pair of C and C++ wrappers on PATH, or raise BuildError."""
        for wrapper in self.machines.wrappers:
            applies = (wrapper.when or "PATH") in self.env
            if applies and self.executor.which(wrapper.cc) and self.executor.which(wrapper.cxx):
                return wrapper.cc, wrapper.cxx
        raise BuildError("there is no MPI compiler wrapper on PATH; load a compiler and an MPI first")

    def _guess_launcher(self) -> str:
        for launcher in self.machines.launchers:
            if self.executor.which(launcher):
                return self._format_program(launcher, shlex.quote)
        return "mpirun"

    def _format_program(self, name: str, quote: Callable[[str], str] = str) -> str:
        """Write a program's name, or its full path if only this shell's PATH leads to it."""
        path = os.path.abspath(self.executor.which(name) or name)
        folder = os.path.dirname(path)
        folders_without_modules = map(os.path.abspath, self.env_without_modules.get("PATH", "").split(":"))
        if folder not in folders_without_modules or folder in os.defpath.split(":"):
            return _quote_yaml(name)
        return _quote_yaml(quote(path))

    def _find_gpu_toolkit(self) -> tuple[str, str]:
        """Return the kind and the folder of the GPU toolkit on PATH, or two empty strings."""
        for kind, toolkit in self.machines.gpus.items():
            compiler = self.executor.which(toolkit.compiler)
            if not compiler:
                continue
            home = Path(compiler).resolve().parent.parent
            # A compiler without the headers is no toolkit.
            for header in toolkit.headers:
                if any(home.glob(header)):
                    return kind, str(home)
        return "", ""

    def _render_gpu(self) -> list[str]:
        if not self.gpu_kind:
            return []
        guess, reason = self._guess_architecture()
        answer, comment = self._ask_or_guess("The compute nodes' GPU architecture", guess, reason)
        architectures = answer.replace(",", " ").split()
        lines = [
            f"{self.gpu_kind}: # delete this section for a CPU build",
            f"  home: {self._format_folder(self.gpu_home, self.gpu_kind.upper())}",
            f"  arch: [{', '.join(map(json.dumps, architectures))}]{comment}",
        ]
        if self.gpu_kind == "cuda":
            for library in ("cudnn", "nccl"):
                folder = self._find_library_home(library)
                if folder:
                    lines.append(f"  {library}: {self._format_folder(folder, library.upper())}")
                else:
                    lines.append(f"  # {library}: none was found")
        return lines

    def _find_library_home(self, library: str) -> str | None:
        """Find the folder that has a library's header, from variables, LD_LIBRARY_PATH, the toolkit or /usr."""
        candidates = []
        for variable, value in sorted(self.env.items()):
            if library.upper() in variable.upper():
                candidates.append(value.rstrip("/"))
        for library_folder in self.env.get("LD_LIBRARY_PATH", "").split(":"):
            candidates.append(os.path.dirname(library_folder.rstrip("/")))
        candidates += [self.gpu_home, "/usr"]
        for folder in candidates:
            if folder and os.path.isfile(f"{folder}/include/{library}.h"):
                return folder
        return None

    def _format_folder(self, folder: str, keyword: str) -> str:
        """Write a folder as a module's variable with `keyword` in its name, so that it follows the module's version.

        Without such a variable, write the path.
        """
        variables = []
        for name, value in self.env.items():
            is_from_a_module = self.env_without_modules.get(name) != value
            if is_from_a_module and keyword in name.upper() and value.rstrip("/") == folder:
                variables.append(name)
        if variables:
            return f"${min(variables)}"
        return _quote_yaml(folder)

    def _guess_architecture(self) -> tuple[str, str]:
        """Return the GPU architectures and the reason for the guess.

        Slurm is asked first, because it knows the compute nodes, and a login node may have other GPUs.
        """
        toolkit = self.machines.gpus[self.gpu_kind]
        description = ""
        if self.partition:
            description = f"{self.partition.gres} {self.partition.features} {self.partition.name}".lower()
        models = [model for model in toolkit.architectures if re.search(rf"(?<![a-z0-9]){model}(?![0-9])", description)]
        if models:
            architectures = {toolkit.architectures[model] for model in models}
            return " ".join(sorted(architectures)), f"Slurm says {', '.join(models)}"

        answer = self.executor.capture(*toolkit.query, timeout=20)
        if answer.ok:
            architectures = set(re.findall(toolkit.answer, answer.out))
            if architectures:
                return " ".join(sorted(architectures)), "this host's GPU, which the compute nodes need not share"
        return toolkit.usual_architecture, "no GPU was found"

    def _render_torch(self) -> list[str]:
        default = data.releases().default
        cuda_version = self._find_cuda_version()
        if cuda_version:
            newest = versions.find_newest_torch_for_cuda(cuda_version)
            if newest != default:
                return ["torch:", f"  version: {newest} {GUESSED}: the newest for CUDA {cuda_version}"]
        return ["# torch:", f"#   version: {default} # the default; or give a source"]

    def _find_cuda_version(self) -> str | None:
        if self.gpu_kind != "cuda":
            return None
        match = re.search(r"release (\d+\.\d+)", self.executor.capture("nvcc", "--version").out)
        return match[1] if match else None

    def _choose_partition(self) -> tuple[client.Partition | None, str]:
        """Return the partition to build in, and the comment for its line.

        The guess prefers a partition that has GPUs exactly if the build does, and after that the default partition.
        """
        partitions = client.query_partitions() if client.is_installed() else []
        if not partitions:
            return None, ""

        def rank(partition: client.Partition) -> tuple[bool, bool]:
            return bool(partition.gpus) != bool(self.gpu_kind), not partition.is_default

        best = min(partitions, key=rank)
        others = [f"{partition.name} ({partition.limit})" for partition in partitions if partition is not best]
        reason = "there is no other"
        if others:
            reason = f"there are also {', '.join(others[:6])}"
        by_name = {partition.name: partition for partition in partitions}
        name, comment = self._ask_or_guess(f"The partition to build in ({', '.join(by_name)})", best.name, reason)
        if name not in by_name:
            raise UsageError(f"there is no partition '{name}'; nothing was written")
        return by_name[name], comment

    def _render_slurm(self) -> list[str]:
        partition = self.partition
        if not partition:
            return ["# Slurm was not found: builds run on this host."]
        maximum = self.machines.request
        cpus = min(partition.cpus, maximum["cpus"])
        max_seconds = maximum["hours"] * 3600
        seconds = min(batch.parse_time_limit(partition.limit) or max_seconds, max_seconds)
        megabytes = int(partition.megabytes * cpus / partition.cpus * maximum["memory_percent"] / 100)

        if client.needs_account():
            lines = [
                "inputs:",
                "  account:",
                "    help: the project to charge",
                "    default: $SLURM_JOB_ACCOUNT",
                "",
                "slurm:",
                "  account: ${account}",
            ]
        else:
            lines = ["slurm:"]
        lines.append(f"  partition: {_quote_yaml(partition.name)}{self.partition_comment}")
        if self.gpu_kind and partition.gpus:
            lines.append(f"  gres: gpu:{min(partition.gpus, maximum['gpus'])}")
        lines.append(f"  cpus-per-task: {cpus} # of {partition.cpus}")
        if megabytes >= 1024:
            lines.append(f"  mem: {megabytes // 1024}G")
        else:
            lines.append("  # mem: Slurm does not say what a node has")
        lines.append(f'  time: "{seconds // 3600:02}:{seconds // 60 % 60:02}:00" # the limit is {partition.limit}')
        return lines
