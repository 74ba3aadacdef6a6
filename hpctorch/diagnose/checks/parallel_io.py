"""Checks that the libraries for parallel I/O, such as HDF5, are loaded and were built for this MPI."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from hpctorch import data
from hpctorch.cluster import io_libraries
from hpctorch.diagnose.checks.subject import CheckContext, explain_failure, fault, ok
from hpctorch.diagnose.checks.toolchain import build_mpi_program, run_compiler, skip_for_broken_wrappers
from hpctorch.finding import Finding
from hpctorch.plan.variables import join_search_path
from hpctorch.system import elf, loader

SERIAL = "hpctorch_found_a_serial_library"
TRIAL = """\
#include <{header}>
#include <{settings}>
#if !{macro}
#error {serial}
#else
#include <mpi.h>
#include <{parallel_header}>
void (*volatile function)(void) = (void (*)(void)){function};
int main(void) {{ return function == 0; }}
#endif
"""


def check_parallel_io(context: CheckContext) -> Iterator[Finding]:
    """Check each library that the recipe of an extra names."""
    needed = io_libraries.list_needed(context.site)
    if not needed:
        return
    if not build_mpi_program(context, "c").ok:
        yield skip_for_broken_wrappers()
        return
    for name, extras in needed.items():
        if name in context.toolchain.io_libraries:
            yield _LibraryTrial(context, name).judge()
        else:
            yield _report_missing(context, name, extras)


def _report_missing(context: CheckContext, name: str, extras: list[str]) -> Finding:
    known = data.io_libraries()[name]
    hints = io_libraries.select_hints(context.site, context.host.shell.env, name)
    if hints:
        evidence = [f"{variable} is {value}" for variable, value in hints.items()]
        evidence.append(f"{known.header} and {known.file} are not both there")
    else:
        evidence = [f"none of {', '.join(known.roots)} is set", f"no search path has {known.header} and {known.file}"]
    summary = f"no {known.title} was found for {' and '.join(extras)}"
    return fault(summary, "\n".join(evidence), _advise_loading(name))


def _advise_loading(name: str) -> str:
    known = data.io_libraries()[name]
    return (
        f"load the site's parallel {known.title} for this MPI in modules.load, "
        f"or export {known.roots[0]} in setup to name its folder"
    )


def _is_mpi(name: str) -> bool:
    return bool(re.match(data.libraries().roles["mpi"], name))


class _LibraryTrial:
    """Tries one library that has been found. The scratch folder has the wrapper's MPI program, ./c."""

    def __init__(self, context: CheckContext, name: str) -> None:
        self._context = context
        self._name = name
        self._known = data.io_libraries()[name]
        self._found = context.toolchain.io_libraries
        self._path = self._locate(name)
        # The extras will have these folders in their RPATH.
        self._folders = [self._found[each].lib for each in (name, *self._known.built_on) if each in self._found]

    def judge(self) -> Finding:
        """Return the library's first fault, or else say which library it is."""
        title = self._known.title
        fix = _advise_loading(self._name)
        result = run_compiler(self._context, "c", *self._write_trial())
        if not result.ok and SERIAL in result.text:
            evidence = f"{self._found[self._name].include}/{self._known.settings} does not set "
            return fault(f"this {title} is serial", evidence + self._known.parallel_macro, fix)
        # These say more than the linker's error, which they may have caused.
        loaded = self._resolve_libraries()
        mismatch = self._find_other_mpi(loaded) or self._find_other_base(loaded)
        if mismatch:
            return mismatch
        if not result.ok:
            return explain_failure(f"a program cannot be linked against {self._path}", result, fix)
        problem = self._find_missing_part() or self._find_copy_from_conda()
        if problem:
            return problem
        release = f"{title} {self._found[self._name].version}".strip()
        return ok(f"{release} in {self._path.parent} is parallel, and belongs to this MPI")

    def _locate(self, name: str) -> Path:
        return Path(self._found[name].lib, data.io_libraries()[name].file)

    def _write_trial(self) -> list[str]:
        """Write a program that needs the parallel library, and return the compiler's arguments for it."""
        known = self._known
        source = self._context.scratch / f"{self._name}.c"
        source.write_text(
            TRIAL.format(
                header=known.header,
                settings=known.settings,
                macro=known.parallel_macro,
                serial=SERIAL,
                parallel_header=known.parallel_header or known.header,
                function=known.parallel_function,
            )
        )
        rpath = [f"-Wl,-rpath,{folder}" for folder in self._folders]
        return [f"-I{self._found[self._name].include}", str(source), str(self._path), *rpath, "-o", self._name]

    def _resolve_libraries(self) -> dict[str, str]:
        executor = self._context.executor
        search_path = join_search_path([executor.env.get("LD_LIBRARY_PATH", ""), *self._folders])
        return loader.resolve_libraries(executor.with_env({"LD_LIBRARY_PATH": search_path}), self._path)

    def _find_other_mpi(self, loaded: dict[str, str]) -> Finding | None:
        context = self._context
        of_wrapper = loader.resolve_libraries(context.executor, context.scratch / "c")
        ours = {os.path.realpath(path) for name, path in of_wrapper.items() if _is_mpi(name)}
        if not ours:
            # This MPI is static, or has a name that is not known, so there is nothing to compare.
            return None
        # ldd lists only the libraries that it finds, and another MPI's may not be on the search path.
        for name in filter(_is_mpi, [*elf.read_needed_libraries(self._path), *loaded]):
            if name in loaded and os.path.realpath(loaded[name]) in ours:
                continue
            theirs = loaded.get(name, f"{name}, which was not found")
            evidence = f"{self._path} loads {theirs}\n{context.toolchain.cc} links {', '.join(sorted(ours))}"
            return fault(f"this {self._known.title} belongs to another MPI", evidence, _advise_loading(self._name))
        return None

    def _find_missing_part(self) -> Finding | None:
        title = self._known.title
        for part, file in self._known.parts.items():
            if not self._path.with_name(file).exists():
                evidence = f"there is no {self._path.with_name(file)}"
                return fault(f"this {title} lacks its {part}", evidence, f"load a parallel {title} that has the {part}")
        return None

    def _find_copy_from_conda(self) -> Finding | None:
        """Find a library of the same name in the environment. A process loads only the first of the two."""
        copy = Path(self._context.plan.environment.prefix, "lib", elf.read_soname(self._path))
        if not copy.is_file() or copy.samefile(self._path):
            return None
        title = self._known.title
        evidence = f"{copy} has the same name as the library in {self._path.parent}"
        fix = f"move the packages that need conda's {title} from conda.packages or conda.env to conda.pip"
        return fault(f"conda's {title} could be loaded in place of the site's", evidence, fix)

    def _find_other_base(self, loaded: dict[str, str]) -> Finding | None:
        """Find a library, such as netCDF's HDF5, that is loaded in place of the one that the extras are given."""
        title = self._known.title
        for base in self._known.built_on:
            if base not in self._found:
                continue
            stem = Path(data.io_libraries()[base].file).stem
            theirs = [path for name, path in loaded.items() if name.startswith(stem)]
            if theirs and os.path.realpath(self._locate(base)) not in map(os.path.realpath, theirs):
                base_title = data.io_libraries()[base].title
                evidence = f"{self._path} loads {', '.join(theirs)}\nthe extras would use {self._locate(base)}"
                fix = f"load the {base_title} that this {title} was built on in modules.load"
                return fault(f"this {title} was built on another {base_title}", evidence, fix)
        return None
