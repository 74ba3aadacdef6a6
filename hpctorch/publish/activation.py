"""Writes activate.sh: POSIX shell that gives a job the build and everything it was built with."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from shlex import join, quote

from hpctorch.cluster import shell
from hpctorch.cluster.description import Host
from hpctorch.envs import guard
from hpctorch.plan.changes import Changes, get_path_separator
from hpctorch.publish import job_tools, uv_command
from hpctorch.publish.job_env import Build, describe_missing_python, make_job_changes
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


def make_activating_command(script: Path) -> list[str]:
    """Return the start of a command line that sources `script` and then runs the rest of the command line."""
    return ["/bin/sh", "-c", '. "$0" && exec "$@"', str(script)]


def format_activate_if_needed(build: Path, modules: Sequence[str], script: Path, python: Path | None = None) -> str:
    """Return shell lines that source `script`, unless the build and its modules are active and `python` comes first."""
    # Each pair is a shell expression for a list with colons, and an entry that the list must have.
    required = [("${HPCTORCH_BUILD-}", str(build)), ("$PATH", f"{build}/bin")]
    for module in modules:  # a job may have purged the modules since it activated the build
        required.append(("${LOADEDMODULES-}", module))
    if python:
        required.append(("$(command -v python)", str(python)))
    lines = ["hp_active=true"]
    for expression, entry in required:
        pattern = quote(f":{entry}:")
        lines.append(f'case ":{expression}:" in *{pattern}*) ;; *) hp_active=false ;; esac')
    lines.append(f"$hp_active || . {quote(str(script))} || exit")
    return "\n".join(lines)


def write(build: Build, from_setup: Changes | None = None) -> None:
    """Write a build's activate.sh, and the scripts that go with it.

    With `from_setup`, activate.sh applies those changes and runs no `setup`, whose files others may not be able to
    read. The scripts hold the profile's values, and so are private until the build is published.
    """
    setup_script = build.folder / "setup.bash"
    runs_setup = bool(build.host.site.setup) and not from_setup
    setup_lines = []
    if runs_setup:
        setup_lines = [f"hpctorch_setup=$(bash {quote(str(setup_script))}) || return", 'eval "$hpctorch_setup"']
    elif from_setup:
        setup_lines = _format_changes(from_setup)
    activate_text = _format_activate_script(build, setup_lines)

    # The order makes sure that activate.sh never names a setup.bash that is not there.
    if runs_setup:
        files.write_text(setup_script, _format_setup_script(build.host), files.PRIVATE)
    files.write_text(build.folder / "activate.sh", activate_text, files.PRIVATE)
    if not runs_setup:
        setup_script.unlink(missing_ok=True)

    write_job_tools(build)
    if build.entry:
        _write_container_run_script(build)


def _format_activate_script(build: Build, setup_lines: Sequence[str]) -> str:
    site = build.host.site
    folder = build.folder
    lines = [f"# Build {folder.name} of site {quote(site.name)}. In any POSIX shell: . {folder}/activate.sh"]
    if site.modules:
        lines.append(shell.LOAD_FUNCTION)
    lines.append("hpctorch_activate() {")
    lines += [f"  {line}" for line in _format_activate_body(build, setup_lines)]
    lines += [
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
    return "\n".join(lines) + "\n"


def _format_activate_body(build: Build, setup_lines: Sequence[str]) -> list[str]:
    """Return the lines of the shell function hpctorch_activate."""
    python = build.prefix / "bin/python"
    complaint = quote(f"hpctorch: {describe_missing_python(python)}")
    manifest = quote(str(build.folder / MANIFEST))
    return [
        f"[ -x {quote(str(python))} ] || {{ echo {complaint} >&2; return 1; }}",
        *_format_module_loads(build.host),
        *setup_lines,
        guard.DROP_UV_PINS,
        *_format_changes(make_job_changes(build)),
        "# A purge spares the files that are read, and a repair needs this one to find the same packages.",
        f"[ ! -r {manifest} ] || read -r hpctorch_setup <{manifest} || true",
        "hash -r",
    ]


def _format_setup_script(host: Host) -> str:
    """Return a bash script that runs the setup lines and prints their effect as export and unset lines."""
    lines = list(shell.make_setup_preamble(host.site, host.shell.init))
    lines += [f"eval {quote(line)} || exit 1" for line in host.site.setup]
    return _SETUP_TEMPLATE.replace("@LINES@", "\n".join(lines))


def write_job_tools(build: Build) -> None:
    """Write the scripts that start a job and its ranks, which enter the container or else activate the build."""
    folder = build.folder
    local = build.host.site.paths.local
    if build.entry:
        job_tools.write(folder, local, through=quote(str(folder / RUN_SCRIPT)))
    else:
        activate = format_activate_if_needed(folder, build.host.shell.modules, folder / "activate.sh")
        job_tools.write(folder, local, [activate])
        uv_command.write(folder / "bin", build.prefix)


def _write_container_run_script(build: Build) -> None:
    command = join([*build.entry, *make_activating_command(build.folder / "activate.sh")])
    script = f'#!/bin/sh\n# Runs a command in the container, with this build active.\nexec {command} "$@"\n'
    files.write_text(build.folder / RUN_SCRIPT, script, 0o700)


def _format_module_loads(host: Host) -> list[str]:
    """Return shell lines that load the modules with which the build was made."""
    modules = host.site.modules
    if not modules:
        return []
    lines = [
        f"command -v module >/dev/null || . {quote(host.shell.init)}",
        f'[ -n "$MODULEPATH" ] || export MODULEPATH={quote(host.shell.module_path)}',
    ]
    if modules.purge:
        lines.append(f"{shell.make_purge_line(modules)} || return")
    lines.append("hpctorch_pythonpath=$PYTHONPATH")
    lines += [f"module use {quote(folder)}" for folder in modules.use]
    lines += [f"hpctorch_load {quote(name)} || return" for name in host.shell.modules]
    lines += [f"module unload {quote(name)} || return" for name in modules.unload]
    lines += [
        "# What the modules added is for the site's own Python.",
        'if [ -n "$hpctorch_pythonpath" ]; then PYTHONPATH=$hpctorch_pythonpath; else unset PYTHONPATH; fi',
    ]
    return lines


def _format_changes(changes: Changes) -> list[str]:
    """Return shell lines that apply changes to the environment."""
    lines = [f"unset {name}" for name in changes.unset]
    for name, entries in changes.prepended.items():
        separator = get_path_separator(name)
        added = quote(separator.join(entries))
        lines.append(f'export {name}={added}"${{{name}:+{separator}${name}}}"')
    for name, entries in changes.appended.items():
        added = quote(":".join(entries))
        lines.append(f'export {name}="${{{name}:+${name}:}}"{added}')
    for name, value in changes.assigned.items():
        lines.append(f"export {name}={quote(value)}")
    return lines
