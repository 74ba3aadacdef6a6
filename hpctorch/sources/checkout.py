"""Reads a source tree: its version, its build front end, and what it requires."""

import ast
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tomli
from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from hpctorch import data
from hpctorch.errors import BuildError
from hpctorch.plan.facts import SCIKIT_BUILD, SETUPTOOLS, Checkout
from hpctorch.system.files import read_text_or_empty


def read(name: str, tree: Path, identity: str, commit: str) -> Checkout:
    """Read what the plan needs to know about a source tree that has a version.txt, as torch and torchvision do."""
    try:
        version = str(Version(read_text_or_empty(tree / "version.txt")))
    except InvalidVersion:
        raise BuildError(f"{name}.source does not contain {name}: it has no version.txt with a version") from None
    pyproject, install_requires = _read_build_files(name, tree)
    build_system = pyproject.get("build-system", {})
    to_build = build_system.get("requires", [])
    to_run = pyproject.get("project", {}).get("dependencies") or install_requires
    if name == "torch" and not to_run:
        to_run = data.packages().usual_requirements
    return Checkout(
        identity=identity,
        commit=commit,
        version=version,
        front_end=SCIKIT_BUILD if _uses_scikit_build(build_system) else SETUPTOOLS,
        has_cmake_only_flag="--cmake-only" in read_text_or_empty(tree / "setup.py"),
        requirements=_keep_valid_requirements([*to_build, *to_run]),
        triton=read_text_or_empty(tree / data.packages().triton_pin).strip(),
    )


def read_source_requirements(name: str, tree: Path) -> tuple[list[str], list[str]]:
    """Return what the source tree of any package requires in order to be built, and in order to run."""
    pyproject, install_requires = _read_build_files(name, tree)
    metadata_headers = read_text_or_empty(tree / "PKG-INFO").partition("\n\n")[0]
    published = re.findall(r"^Requires-Dist: (.*)", metadata_headers, re.MULTILINE)
    to_run = published or pyproject.get("project", {}).get("dependencies") or install_requires
    to_build = pyproject.get("build-system", {}).get("requires", [])
    return _keep_valid_requirements(to_build), _keep_valid_requirements(to_run)


def _read_build_files(name: str, tree: Path) -> tuple[dict[str, Any], list[str]]:
    """Return the content of pyproject.toml, and the requirements that setup.py lists as plain strings."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python warns of invalid escapes in old sources
            pyproject = tomli.loads(read_text_or_empty(tree / "pyproject.toml"))
            setup = ast.parse(read_text_or_empty(tree / "setup.py"))
            return pyproject, _find_install_requires(setup)
    except (tomli.TOMLDecodeError, SyntaxError) as error:
        raise BuildError(f"{name}'s setup.py or pyproject.toml cannot be read: {error}") from None


def _uses_scikit_build(build_system: dict[str, Any]) -> bool:
    # A checkout may wrap scikit-build-core in another backend, and then names it only among the requirements.
    lines = [build_system.get("build-backend", ""), *build_system.get("requires", [])]
    return any(re.match(r"scikit[-_]build[-_]core", line) for line in lines)


def _find_install_requires(setup: ast.Module) -> list[str]:
    """Find the string literals in any variable or keyword argument that is named install_requires."""
    requirements = []
    for node in ast.walk(setup):
        if isinstance(node, ast.keyword):
            name = node.arg
        elif isinstance(node, ast.Assign):
            name = ast.unparse(node.targets[0])
        else:
            continue
        if name != "install_requires":
            continue
        for item in getattr(node.value, "elts", ()):
            if isinstance(item, ast.Constant) and isinstance(item.value, str):
                requirements.append(item.value)
    return requirements


def _keep_valid_requirements(lines: Iterable[str]) -> list[str]:
    valid = []
    for line in lines:
        try:
            Requirement(line)
        except InvalidRequirement:
            continue
        valid.append(line)
    return valid
