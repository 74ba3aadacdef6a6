"""What a job needs in order to use a build, as data for activate.sh and for the modulefiles."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from hpctorch.errors import BuildError
from hpctorch.host import shell
from hpctorch.plan.variables import gpu_library_folders
from hpctorch.site.expand import references
from hpctorch.steps.context import Build
from hpctorch.text import is_secret

_WHO = ("USER", "LOGNAME")
FOR_EXTENSIONS = ("CUDA_HOME", "ROCM_HOME", "TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH")


@dataclass
class Changes:
    """To an environment, in this order."""

    unset: list[str] = field(default_factory=list)
    prepended: dict[str, list[str]] = field(default_factory=dict)
    appended: dict[str, list[str]] = field(default_factory=dict)
    assigned: dict[str, str] = field(default_factory=dict)

    @property
    def texts(self) -> list[str]:
        paths = (*self.prepended.values(), *self.appended.values())
        return [*(entry for entries in paths for entry in entries), *self.assigned.values()]


def of_build(build: Build, folder: Path) -> Changes:
    site, toolchain = build.site, build.toolchain
    prefix = build.plan.prefix if site.conda.in_place else folder / "env"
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
    variables = {
        "CONDA_PREFIX": str(prefix),
        "PYTHONNOUSERSITE": "1",  # a torch under ~/.local would win
        "HPCTORCH_BUILD": str(folder),
        **(unpacked.variables if unpacked else {}),
        **{name: value for name, value in build.plan.torch.variables.items() if name in FOR_EXTENSIONS},
    }
    # A compiler that names itself is GCC.
    if any(prefix.glob("lib/libmkl_rt.so*")) and toolchain.real_cxx != toolchain.cxx:
        variables["MKL_THREADING_LAYER"] = "GNU"  # NumPy's MKL would load a second OpenMP beside torch's
    paths = {"PATH": programs, **({"LD_LIBRARY_PATH": libraries} if libraries else {})}
    return Changes(unset=["PYTHONHOME"], prepended=paths, assigned={**variables, **site.run_env})


def of_setup(build: Build) -> Changes:
    """What the `setup` lines do, recorded so that they need not run again. Secrets are left out."""
    changes = Changes()
    effect = _setup_effect(build) if build.site.setup else {}
    for name in set(effect) - set(shell.matching(dict.fromkeys(effect, ""), "shaping", "shell_state")):
        before, after = effect[name]
        if after is None:
            changes.unset.append(name)
        elif is_secret(name, after):
            continue
        elif name.endswith("PATH") and not before and ":" not in after and not _is_search_path(name):
            changes.assigned[name] = after  # such as CUDA_PATH
        elif name.endswith("PATH"):
            old, new = ((value or "").split(":") for value in (before, after))
            first = next((place for place, entry in enumerate(new) if entry and entry in old), len(new))
            for target, entries in ((changes.prepended, new[:first]), (changes.appended, new[first:])):
                if added := [entry for entry in entries if entry and entry not in old]:
                    target[name] = added
        else:
            changes.assigned[name] = after
    return changes


def _is_search_path(name: str) -> bool:
    return name == "MANPATH" or bool(shell.matching({name: ""}, "search_paths"))


def personal(build: Build) -> list[str]:
    """The variables that name the builder, such as a cache folder for each user."""
    templates = build.request.profile.tree.get("run_env", {})
    names = [name for name, template in templates.items() if set(references(template)) & set(_WHO)]
    if build.site.setup:
        own, other = _setup_effect(build), _setup_effect(build, dict.fromkeys(_WHO, "someone-else"))
        names += [name for name, (_, value) in other.items() if name in own and "someone-else" in (value or "")]
    return names


def _setup_effect(build: Build, more: Mapping[str, str] | None = None) -> Mapping[str, tuple[str | None, str | None]]:
    """From a bare shell if the lines allow it, since the builder's may already hold what they set."""
    named = {"HOME", "MODULESHOME", "MODULEPATH", *_WHO, *references("\n".join(build.site.setup))}
    bare = {name: value for name, value in build.caller.items() if name in named and not _is_search_path(name)}
    try:
        return shell.enter(build.site, {**bare, "PATH": os.defpath, **(more or {})}).from_setup
    except BuildError:
        return build.shell.from_setup
