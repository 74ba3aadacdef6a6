"""activate.sh: POSIX shell that gives a job the build and everything it was built with."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from shlex import join, quote

from hpctorch.cluster import shell
from hpctorch.cluster.description import Host
from hpctorch.envs import guard
from hpctorch.plan.changes import Changes, separator_of
from hpctorch.publish.job_env import Build, changes_for, gone
from hpctorch.slurm import launching
from hpctorch.system import files
from hpctorch.workspace.manifest import MANIFEST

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


def unless_active(build: Path, modules: Sequence[str], script: Path, python: Path | None = None) -> str:
    """Lines of shell that source `script`, unless the build is active with its modules, and `python` comes first."""
    wanted = [("${HPCTORCH_BUILD-}", str(build)), ("$PATH", f"{build}/bin")]
    wanted += [("${LOADEDMODULES-}", name) for name in modules]  # a job may have purged them since
    wanted += [("$(command -v python)", str(python))] if python else []
    tests = [f'case ":{text}:" in *{quote(f":{entry}:")}*) ;; *) hp_active=false ;; esac' for text, entry in wanted]
    return "\n".join(["hp_active=true", *tests, f"$hp_active || . {quote(str(script))} || exit"])


def write(build: Build, from_setup: Changes | None = None) -> None:
    """With `from_setup`, it runs no `setup`, whose files others may not be able to read.

    The scripts hold the profile's values, and so are private until the build is published.
    """
    host, folder = build.host, build.folder
    setup, python = folder / "setup.bash", build.prefix / "bin/python"
    runs_setup = bool(host.site.setup) and not from_setup
    body = [
        f"[ -x {quote(str(python))} ] || {{ echo {quote(f'hpctorch: {gone(python)}')} >&2; return 1; }}",
        *_modules(host),
        *([f"hpctorch_setup=$(bash {quote(str(setup))}) || return", 'eval "$hpctorch_setup"'] if runs_setup else []),
        *(_as_shell(from_setup) if from_setup else []),
        guard.DROP_UV_PINS,
        *_as_shell(changes_for(build)),
        "# A purge spares the files that are read, and a repair needs this one to find the same packages.",
        f"[ ! -r {quote(str(folder / MANIFEST))} ] || read -r hpctorch_setup <{quote(str(folder / MANIFEST))} || true",
        "hash -r",
    ]
    lines = [
        f"# Build {folder.name} of site {quote(host.site.name)}. In any POSIX shell: . {folder}/activate.sh",
        *([shell.LOAD_FUNCTION] if host.site.modules else []),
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
        f'$hpctorch_result || echo "hpctorch: build {folder.name} could not be activated" >&2',
        "$hpctorch_result",
    ]
    if runs_setup:
        code = [
            *shell.setup_preamble(host.site, host.shell.init),
            *(f"eval {quote(line)} || exit 1" for line in host.site.setup),
        ]
        files.write_text(setup, _SETUP_TEMPLATE.replace("@LINES@", "\n".join(code)), files.PRIVATE)
    files.write_text(folder / "activate.sh", "\n".join(lines) + "\n", files.PRIVATE)
    if not runs_setup:
        setup.unlink(missing_ok=True)
    activating = [] if build.entry else [unless_active(folder, host.shell.modules, folder / "activate.sh")]
    wrapper = launching.wrapper_script(activating, quote(str(folder / RUN_SCRIPT)) if build.entry else "")
    files.write_text(folder / "bin" / launching.WRAPPER, wrapper, 0o777)
    if build.entry:
        inside = activated(folder / "activate.sh")
        purpose = "Runs a command in the container, with this build active."
        script = f'#!/bin/sh\n# {purpose}\nexec {join([*build.entry, *inside])} "$@"\n'
        files.write_text(folder / RUN_SCRIPT, script, 0o700)


def _modules(host: Host) -> list[str]:
    modules, entered = host.site.modules, host.shell
    if not modules:
        return []
    return [
        f"command -v module >/dev/null || . {quote(entered.init)}",
        f'[ -n "$MODULEPATH" ] || export MODULEPATH={quote(entered.module_path)}',
        *([f"{shell.purge_line(modules)} || return"] if modules.purge else []),
        "hpctorch_pythonpath=$PYTHONPATH",
        *(f"module use {quote(folder)}" for folder in modules.use),
        *(f"hpctorch_load {quote(name)} || return" for name in entered.modules),
        *(f"module unload {quote(name)} || return" for name in modules.unload),
        "# What the modules added is for the site's own Python.",
        'if [ -n "$hpctorch_pythonpath" ]; then PYTHONPATH=$hpctorch_pythonpath; else unset PYTHONPATH; fi',
    ]


def _as_shell(changes: Changes) -> list[str]:
    lines = [f"unset {name}" for name in changes.unset]
    for name, entries in changes.prepended.items():
        separator = separator_of(name)
        lines.append(f'export {name}={quote(separator.join(entries))}"${{{name}:+{separator}${name}}}"')
    for name, entries in changes.appended.items():
        lines.append(f'export {name}="${{{name}:+${name}:}}"{quote(":".join(entries))}')
    return lines + [f"export {name}={quote(value)}" for name, value in changes.assigned.items()]
