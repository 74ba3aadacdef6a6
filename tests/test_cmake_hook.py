"""data/forward.cmake, under the real CMake."""

import os
import re
from pathlib import Path

import pytest
from support import ROOT, run, tool, write

from hpctorch.plan.planner import make_dry_plan
from hpctorch.site.load import load_site_profile

HOOK_VARIABLES = ("CMAKE_PROJECT_INCLUDE", "CMAKE_TOOLCHAIN_FILE")


@pytest.mark.parametrize(
    ("blas", "value"),
    [*((name, "TRUE") for name in ("OpenBLAS", "ATLAS", "FlexiBLAS", "BLIS", "Generic")), ("MKL", ""), ("Eigen", "")],
)
def test_the_hook_makes_torch_call_cblas_for_dot_products(tmp_path, blas, value):
    assert f"dot=<{value}>" in configure_with_the_hook(tmp_path, blas, "-lopenblas").stderr


def test_the_hook_stops_a_blas_without_cblas(tmp_path):
    assert "no CBLAS interface" in configure_with_the_hook(tmp_path, "Generic", "-lm", code=1).stderr


def test_the_hook_makes_gcc_link_its_own_openmp(tmp_path):
    configure_with_the_hook(tmp_path, "OpenBLAS", "-lopenblas")
    assert re.search(r"^OpenMP_libomp_LIBRARY:.*/libgomp.so$", (tmp_path / "build/CMakeCache.txt").read_text(), re.M)


def configure_with_the_hook(folder, blas, library, code=0):
    project = f'project(Torch C)\nset(BLAS_LIBRARIES {library})\nmessage("dot=<${{BLAS_USE_CBLAS_DOT}}>")\n'
    write(folder / "CMakeLists.txt", f"cmake_minimum_required(VERSION 3.18)\n{project}")
    hook = f"-DCMAKE_PROJECT_INCLUDE={ROOT}/hpctorch/data/forward.cmake"
    cmake = tool("cmake", "cmake") / "bin/cmake"
    return run(cmake, "-S", folder, "-B", folder / "build", hook, env={**os.environ, "BLAS": blas}, code=code)


def test_the_hook_reaches_a_torch_that_reads_the_environment_only_after_project(tmp_path):
    late = 'project(Torch C CXX)\nset(CMAKE_PROJECT_INCLUDE "$ENV{CMAKE_PROJECT_INCLUDE}")\n'
    report = 'get_directory_property(options LINK_OPTIONS)\nmessage("options=${options}")\n'
    write(tmp_path / "CMakeLists.txt", f"cmake_minimum_required(VERSION 3.27)\n{late}{report}")
    variables = make_dry_plan(load_site_profile("local", ["torch.version=2.12.0"], {}).site({})).first.variables
    hooks = {name: f"{ROOT}/hpctorch/data/{Path(variables[name]).name}" for name in HOOK_VARIABLES}
    cmake = tool("cmake", "cmake") / "bin/cmake"
    assert "-znoexecstack" in run(cmake, "-S", tmp_path, "-B", tmp_path / "build", env={**os.environ, **hooks}).stderr
