"""Keeps pip and uv from replacing our torch with the index's, which has no MPI. scripts/guard.py does pip's part."""

from __future__ import annotations

import configparser
import io
import os
import re
from collections.abc import Mapping
from pathlib import Path

from hpctorch import scripts
from hpctorch.envs import prefixes
from hpctorch.plan import versions
from hpctorch.scripts.uv import environment
from hpctorch.system import files

PIP_PINS = environment.PIP_PINS
UV_PINS = environment.UV_PINS
MODULE = environment.GUARD
# In a seal, the guard's files stand under this name.
PACKAGE = "hpctorch-guard"
# Where these have no local version, the build has the index's own wheel.
OFFICIAL = ("torch", "torchvision")
# For hpctorch's own installs, which the guard must not stop.
UNGUARDED = {"PIP_CONFIG_FILE": os.devnull}
# In a shell, this takes an earlier build's pins out of the variable, and leaves the user's own constraints there.
DROP_UV_PINS = (
    f'case ${{UV_CONSTRAINT-}} in *{UV_PINS}*) hpctorch_before=" ${{UV_CONSTRAINT%%{UV_PINS}*}}";'
    f' UV_CONSTRAINT="${{hpctorch_before% *}}${{UV_CONSTRAINT#*{UV_PINS}}}"; UV_CONSTRAINT="${{UV_CONSTRAINT# }}";'
    " unset hpctorch_before ;; esac"
)
_CONDA_HOOKS = {
    "etc/conda/activate.d/hpctorch.sh": (
        f'{DROP_UV_PINS}\nexport UV_CONSTRAINT="$CONDA_PREFIX/{UV_PINS}${{UV_CONSTRAINT:+ $UV_CONSTRAINT}}"\n'
    ),
    "etc/conda/deactivate.d/hpctorch.sh": f'{DROP_UV_PINS}\n[ -n "${{UV_CONSTRAINT-}}" ] || unset UV_CONSTRAINT\n',
}
_REASON = "# These belong to this cluster's build. Any other copy would come without its MPI.\n"


def guard(
    prefix: Path, build_prefix: Path, pinned: Mapping[str, str], compilers: Mapping[str, tuple[str, str]] | None = None
) -> list[str]:
    """Guard a build's environment, or a venv on it. Return the files that were written, relative to `prefix`.

    `compilers` is the value of COMPILERS in scripts/guard.py.
    """
    unguard(prefix)
    pins = [f"{name}=={version}\n" for name, version in pinned.items()]
    uv_pins = list(pins)
    # The constraint alone would let --force-reinstall fetch the index's wheel of the same version.
    never_from_an_index = list(pinned)
    vision = find_torchvision_pin(pinned)
    if vision and vision.endswith(versions.LOCAL_VERSION):
        # No wheel fits a source build, but pip can still compile torchvision's sources.
        never_from_an_index.append("torchvision")
    elif vision:
        pins.append(f"{vision}\n")
    if vision:
        uv_pins.append(f"{vision}\n")
    # Without a local version, the pin would let --reinstall fetch the index's wheel, as it would for pip.
    for name, version in pinned.items():
        if "+" not in version and name not in OFFICIAL:
            uv_pins.append(f"--no-binary {name}\n")
    options = [f"--constraint={(prefix / PIP_PINS).as_uri()}", f"--no-binary={','.join(never_from_an_index)}"]
    torch_metadata = prefixes.find_site_packages(build_prefix) / f"torch-{pinned['torch']}.dist-info"
    module = Path(scripts.__file__).with_name("guard.py").read_text("utf-8")
    module = module.replace("PIP_OPTIONS: list[str] = []", f"PIP_OPTIONS = {options!a}")
    module = module.replace('TORCH_METADATA = ""', f"TORCH_METADATA = {str(torch_metadata)!a}")
    module = module.replace("COMPILERS: dict[str, tuple[str, str]] = {}", f"COMPILERS = {dict(compilers or {})!a}")
    module = module.replace("START_MPI: list[str] = []", f"START_MPI = {_list_modules_that_start_mpi(pinned)!a}")
    site_packages = prefixes.find_site_packages(prefix).relative_to(prefix)
    contents = {
        PIP_PINS: _REASON + "".join(pins),
        UV_PINS: _REASON + "".join(uv_pins),
        f"{site_packages}/{MODULE}.py": module,
        f"{site_packages}/{MODULE}.pth": f"import {MODULE}\n",
    }
    if (prefix / "conda-meta").is_dir():
        contents.update(_CONDA_HOOKS)
    for name, text in contents.items():
        files.write_text(prefix / name, text)
    return list(contents)


def _list_modules_that_start_mpi(pinned: Mapping[str, str]) -> list[str]:
    recipes = map(versions.get_extra_recipe, pinned)
    return [recipe.module for recipe in recipes if recipe.starts_mpi]


def find_torchvision_pin(pinned: Mapping[str, str]) -> str | None:
    """Find the torchvision that a build without one could take. The index's works only with the index's torch."""
    variant = pinned["torch"].partition("+")[2]
    if "torchvision" in pinned or not variant:
        return None
    if not re.fullmatch(r"cpu|cu\d+|rocm[\d.]+", variant):
        variant = versions.LOCAL_VERSION.removeprefix("+")
    return f"torchvision=={versions.find_torchvision_version(pinned['torch'])}+{variant}"


def unguard(prefix: Path) -> None:
    """Take the guard out of an environment."""
    if not (prefix / PIP_PINS).exists():
        return
    _remove_from_pip_conf(prefix)
    for path in prefix.glob(f"lib/python3.*/site-packages/{MODULE}.p*"):
        path.unlink(missing_ok=True)
    for name in (*_CONDA_HOOKS, UV_PINS, PIP_PINS):
        files.remove(prefix / name)


def _remove_from_pip_conf(prefix: Path) -> None:
    """Migrate an environment whose guard is in its pip.conf. The user's own settings there stay."""
    if PIP_PINS not in files.read_text_or_empty(prefix / "pip.conf"):
        return
    pinned = re.findall(r"^(\S+)==", files.read_text_or_empty(prefix / PIP_PINS), re.MULTILINE)
    settings = configparser.RawConfigParser()
    settings.read(prefix / "pip.conf", "utf-8")
    for key, separator, ours in (("constraint", " ", [PIP_PINS]), ("no-binary", ",", pinned)):
        values = settings.get("install", key, fallback="").replace(separator, " ").split()
        kept = [value for value in values if value.rpartition("/")[2] not in ours]
        settings.read_dict({"install": {key: separator.join(kept)}})
        if not kept:
            settings.remove_option("install", key)
    text = io.StringIO()
    settings.write(text)
    files.write_text(prefix / "pip.conf", text.getvalue(), keep_mode=True)
