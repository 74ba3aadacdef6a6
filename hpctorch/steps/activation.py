"""activate.sh: POSIX shell that gives a job the build and everything it was built with."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from shlex import join, quote

from hpctorch.host import files, shell
from hpctorch.plan.variables import gpu_library_folders
from hpctorch.steps.context import Build

RUN_SCRIPT = "run"

# `setup` is bash and activate.sh may be read by dash. So a child bash runs it and prints what it changed.
_SETUP_TEMPLATE = r"""# Runs the profile's setup lines, and prints their effect for activate.sh.
declare -A hpctorch_before
for hpctorch_name in $(compgen -e); do hpctorch_before[$hpctorch_name]=${!hpctorch_name}; done
{
@LINES@
} >&2
hpctorch_quote="'\\''"
for hpctorch_name in $(compgen -e); do
  case $hpctorch_name in _ | PWD | OLDPWD | SHLVL) continue ;; esac
  hpctorch_value=${!hpctorch_name}
  if [[ -z ${hpctorch_before[$hpctorch_name]+set} || ${hpctorch_before[$hpctorch_name]} != "$hpctorch_value" ]]; then
    printf "export %s='%s'\n" "$hpctorch_name" "${hpctorch_value//\'/"$hpctorch_quote"}"
  fi
done
for hpctorch_name in "${!hpctorch_before[@]}"; do
  [[ -n ${!hpctorch_name+set} ]] || echo "unset $hpctorch_name"
done
"""


def activated(script: Path) -> list[str]:
    """Runs the command that follows it."""
    return ["/bin/sh", "-c", '. "$0" && exec "$@"', str(script)]


def write(build: Build) -> Path:
    plan = build.plan
    setup = plan.folder / "setup.bash"
    body = [
        *_modules(build),
        *(
            [f"hpctorch_setup=$(bash {quote(str(setup))}) || return", 'eval "$hpctorch_setup"']
            if build.site.setup
            else []
        ),
        *_environment(build),
    ]
    lines = [
        f"# Build {plan.id} of site {quote(build.site.name)}. In any POSIX shell: . {plan.folder}/activate.sh",
        *([shell.LOAD_FUNCTION] if build.site.modules else []),
        "hpctorch_activate() {",
        *(f"  {line}" for line in body),
        "}",
        "# Module systems are not written for set -u.",
        "case $- in *u*) hpctorch_nounset=-u ;; *) hpctorch_nounset=+u ;; esac",
        "set +u",
        "if hpctorch_activate; then hpctorch_result=true; else hpctorch_result=false; fi",
        'set "$hpctorch_nounset"',
        "unset -f hpctorch_activate hpctorch_load",
        "unset hpctorch_nounset hpctorch_setup hpctorch_pythonpath",
        f'$hpctorch_result || echo "hpctorch: build {plan.id} could not be activated" >&2',
        "$hpctorch_result",
    ]
    if build.site.setup:
        code = [
            *shell.setup_preamble(build.site, build.shell.init),
            *(f"eval {quote(line)} || exit 1" for line in build.site.setup),
        ]
        files.write_text(setup, _SETUP_TEMPLATE.replace("@LINES@", "\n".join(code)))
    files.write_text(plan.folder / "activate.sh", "\n".join(lines) + "\n")
    if build.request.entry:
        inside = activated(plan.folder / "activate.sh")
        purpose = "Runs a command in the container, with this build active."
        script = f'#!/bin/sh\n# {purpose}\nexec {join([*build.request.entry, *inside])} "$@"\n'
        files.write_text(plan.folder / RUN_SCRIPT, script, 0o777)
    return plan.folder / "activate.sh"


def _modules(build: Build) -> list[str]:
    modules, entered = build.site.modules, build.shell
    if not modules:
        return []
    return [
        f"command -v module >/dev/null || . {quote(entered.init)}",
        f'[ -n "$MODULEPATH" ] || export MODULEPATH={quote(entered.module_path)}',
        *filter(None, [shell.purge_line(modules)]),
        "hpctorch_pythonpath=$PYTHONPATH",
        *(f"module use {quote(folder)}" for folder in modules.use),
        *(f"hpctorch_load {quote(name)} || return" for name in entered.modules),
        "# What the modules added is for the site's own Python.",
        'if [ -n "$hpctorch_pythonpath" ]; then PYTHONPATH=$hpctorch_pythonpath; else unset PYTHONPATH; fi',
    ]


def _environment(build: Build) -> list[str]:
    site, toolchain, prefix = build.site, build.toolchain, build.plan.prefix
    programs, libraries = [f"{prefix}/bin"], gpu_library_folders(site, toolchain)
    mpi = Path(toolchain.cc).parent.parent
    unpacked = build.unpacked_mpi
    if unpacked:
        programs += unpacked.programs
        libraries += unpacked.libraries
    elif not site.modules and not site.setup and mpi not in (Path("/"), Path("/usr")):
        # This MPI came from the builder's shell, which a job need not share.
        programs.append(str(Path(toolchain.cc).parent))
        libraries += [
            entry for entry in build.shell.env.get("LD_LIBRARY_PATH", "").split(":") if mpi in Path(entry).parents
        ]
    for_extensions = ("CUDA_HOME", "ROCM_HOME", "TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH")
    variables = {
        "CONDA_PREFIX": str(prefix),
        "PYTHONNOUSERSITE": "1",  # a torch under ~/.local would win
        "HPCTORCH_BUILD": str(build.plan.folder),
        **(unpacked.variables if unpacked else {}),
        **{name: value for name, value in build.plan.torch.variables.items() if name in for_extensions},
    }
    # A compiler that names itself is GCC.
    if any(prefix.glob("lib/libmkl_rt.so*")) and toolchain.real_cxx != toolchain.cxx:
        variables["MKL_THREADING_LAYER"] = "GNU"  # NumPy's MKL would load a second OpenMP beside torch's
    return [
        "unset PYTHONHOME",
        *_prepend("PATH", programs),
        *_prepend("LD_LIBRARY_PATH", libraries),
        *(f"export {name}={quote(value)}" for name, value in variables.items()),
        *(f"export {name}={quote(value)}" for name, value in site.run_env.items()),
        "hash -r",
    ]


def _prepend(name: str, folders: Sequence[str]) -> list[str]:
    return [f'export {name}={quote(":".join(folders))}"${{{name}:+:${name}}}"'] if folders else []
