"""Reads a source tree: its version, its build front end, and what it requires."""

import ast
import re
import warnings
from pathlib import Path
from typing import Any

import tomli
from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from hpctorch import data
from hpctorch.errors import BuildError
from hpctorch.plan.facts import SCIKIT_BUILD, SETUPTOOLS, Checkout
from hpctorch.system.files import text_of


def _build_files(name: str, tree: Path) -> tuple[dict[str, Any], list[str]]:
    """pyproject.toml, and what setup.py requires in plain text."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about escapes in old sources
            return tomli.loads(text_of(tree / "pyproject.toml")), _install_requires(
                ast.parse(text_of(tree / "setup.py"))
            )
    except (tomli.TOMLDecodeError, SyntaxError) as error:
        raise BuildError(f"{name}'s setup.py or pyproject.toml cannot be read: {error}") from None


def requirements_of(name: str, tree: Path) -> tuple[list[str], list[str]]:
    """To build any package, and to run it."""
    project, listed = _build_files(name, tree)
    published = re.findall(r"^Requires-Dist: (.*)", text_of(tree / "PKG-INFO").partition("\n\n")[0], re.MULTILINE)
    to_run = published or project.get("project", {}).get("dependencies") or listed
    to_build = project.get("build-system", {}).get("requires", [])
    return [*filter(_is_requirement, to_build)], [*filter(_is_requirement, to_run)]


def read(name: str, tree: Path, identity: str, commit: str) -> Checkout:
    try:
        version = str(Version(text_of(tree / "version.txt")))
    except InvalidVersion:
        raise BuildError(f"{name}.source does not contain {name}: it has no version.txt with a version") from None
    project, listed = _build_files(name, tree)
    system = project.get("build-system", {})
    to_build = system.get("requires", [])
    to_run = project.get("project", {}).get("dependencies") or listed
    if name == "torch" and not to_run:
        to_run = data.packages().usual_requirements
    # A checkout may wrap the backend in one of its own, and then only requires it.
    is_scikit = any(re.match(r"scikit[-_]build[-_]core", line) for line in [system.get("build-backend", ""), *to_build])
    return Checkout(
        identity=identity,
        commit=commit,
        version=version,
        front_end=SCIKIT_BUILD if is_scikit else SETUPTOOLS,
        has_cmake_only_flag="--cmake-only" in text_of(tree / "setup.py"),
        requirements=[line for line in (*to_build, *to_run) if _is_requirement(line)],
        triton=text_of(tree / data.packages().triton_pin).strip(),
    )


def _install_requires(setup: ast.Module) -> list[str]:
    return [
        item.value
        for node in ast.walk(setup)
        if isinstance(node, (ast.Assign, ast.keyword))
        if (node.arg if isinstance(node, ast.keyword) else ast.unparse(node.targets[0])) == "install_requires"
        for item in getattr(node.value, "elts", ())
        if isinstance(item, ast.Constant) and isinstance(item.value, str)
    ]


def _is_requirement(line: str) -> bool:
    try:
        Requirement(line)
    except InvalidRequirement:
        return False
    return True
