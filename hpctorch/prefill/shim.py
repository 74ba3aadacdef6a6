"""Puts the prefill in front of every Ninja that a package's build starts."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hpctorch.plan.layout import Layout
from hpctorch.system import files, own_python
from hpctorch.system.executor import Executor

ENABLE_VARIABLE = "HPCTORCH_PREFILL"
NINJA_FAILED = 3  # the exit code that stops a build; after any other code, Ninja runs
NOTICE = "hpctorch notice: "  # starts a line that is for the user, and not only for the log

_SCRIPT = """\
#!/bin/sh
# During a compile, hpctorch may fill ccache before Ninja runs.
if [ -n "${switch}" ] && [ -f build.ninja ]; then
  unset {switch}
  case " $* " in
    *" -t "* | *" -n "* | *" -C"* | *" -f"* | *" --version "* | *" cmTC_"*) ;;
    *) (folder=$PWD && cd / && exec {prefill} "$folder" "$@"); [ $? -ne {failed} ] || exit 1 ;;
  esac
fi
exec {ninja} "$@"
"""


@dataclass(frozen=True)
class Settings:
    """What the build passes to the prefill's process."""

    ninja: str
    scratch: str  # a folder that every node can see
    jobs: int  # on each node
    memory: int  # of each node
    other_nodes: Sequence[str] = ()
    cached_compilers: str = ""
    # The build's values of the variables that starting hpctorch's Python changes. None stands for unset.
    restored: Mapping[str, str | None] = field(default_factory=dict)


def install_ninja_shim(
    layout: Layout, executor: Executor, jobs: int, memory: int, other_nodes: Sequence[str]
) -> Executor:
    """Write the prefill's settings and the `ninja` script. Return an executor whose builds run the prefill."""
    scratch = layout.tmp / "prefill"
    settings_file = scratch / "settings.json"
    ninja = str(layout.tools_environment / "bin/ninja")
    restored = {name: executor.env.get(name) for name in (*own_python.VARIABLES, "PYTHONNOUSERSITE")}
    files.remove(scratch)
    settings = Settings(ninja, str(scratch), jobs, memory, other_nodes, str(layout.cached_compilers), restored)
    files.write_record(settings_file, settings)
    unset_options = [f"-u{name}" for name in restored]
    prefill = shlex.join(
        ["env", *unset_options, *own_python.make_module_command("hpctorch.prefill"), str(settings_file)]
    )
    script = _SCRIPT.format(switch=ENABLE_VARIABLE, prefill=prefill, failed=NINJA_FAILED, ninja=shlex.quote(ninja))
    files.write_text(layout.tools_bin / "ninja", script, 0o777)
    return executor.with_env({ENABLE_VARIABLE: "1"})
