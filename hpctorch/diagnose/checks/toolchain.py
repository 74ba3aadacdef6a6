"""Checks of the compilers, the assembler, the linker, and the run-time libraries that compiled code needs."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from hpctorch import data
from hpctorch.diagnose.checks.subject import PROGRAMS, CheckContext, defer_to_job, explain_failure, fault, ok
from hpctorch.envs import runtimes
from hpctorch.finding import NOTE, UNCHECKED, Finding
from hpctorch.plan.variables import get_cpu_defaults
from hpctorch.system import elf
from hpctorch.system.executor import CommandResult
from hpctorch.text import indent_last_lines

LOAD_LIBRARY = "import ctypes, sys; sys.exit(ctypes.CDLL(sys.argv[1]).probe())"


def run_compiler(context: CheckContext, language: str, *arguments: str | Path) -> CommandResult:
    """Run the MPI wrapper for "c" or "c++", with the flags that torch's build will use."""
    env = context.executor.env
    if language == "c":
        wrapper = context.toolchain.cc
        compile_flags = env.get("CFLAGS", "")
    else:
        wrapper = context.toolchain.cxx
        compile_flags = env.get("CXXFLAGS", "")
    link_flags = env.get("LDFLAGS", "")
    return context.capture(wrapper, *shlex.split(f"{compile_flags} {link_flags}"), *arguments)


def build_mpi_program(context: CheckContext, language: str) -> CommandResult:
    """Build programs/mpi.c in the scratch folder, as the program ./c or ./c++."""
    # Cray's and NVIDIA's compilers choose the language by the suffix.
    name = "mpi.c" if language == "c" else "mpi.cpp"
    source = context.scratch / name
    source.write_bytes((PROGRAMS / "mpi.c").read_bytes())
    return run_compiler(context, language, source, "-o", language)


def skip_for_broken_wrappers() -> Finding:
    return Finding("", UNCHECKED, "the wrappers must work first")


def _load_in_python(context: CheckContext, library: Path) -> CommandResult:
    """Load a shared library in the target Python, and call its function probe()."""
    return context.capture(context.python, "-c", LOAD_LIBRARY, library)


def check_wrappers(context: CheckContext) -> Iterator[Finding]:
    """Check that the C and C++ wrappers build an MPI program that runs, and that both use the same compiler."""
    compiler_by_wrapper = {}
    for language, key, wrapper in (("c", "cc", context.toolchain.cc), ("c++", "cxx", context.toolchain.cxx)):
        fix = f"load the compiler that this MPI was built with in modules.load, or correct compilers.{key}"
        build = build_mpi_program(context, language)
        if not build.ok:
            yield explain_failure(f"{wrapper} cannot compile and link an MPI program", build, fix)
            continue
        run = context.capture(context.scratch / language)
        if run.ok:
            compiler_by_wrapper[wrapper] = re.findall(r"^compiler=(.*)$", run.out, re.MULTILINE)[0]
        elif context.host.submits:
            yield defer_to_job(f"whether what {wrapper} builds runs, as it does not here")
        else:
            yield explain_failure(f"what {wrapper} builds does not run", run, fix)

    if len(set(compiler_by_wrapper.values())) > 1:
        evidence = "\n".join(f"{wrapper} runs {compiler}" for wrapper, compiler in compiler_by_wrapper.items())
        fix = "take compilers.cc and compilers.cxx from one MPI, and unset OMPI_CC, OMPI_CXX, MPICH_CC and MPICH_CXX"
        yield fault("the two wrappers run different compilers", evidence, fix)
    elif len(compiler_by_wrapper) == 2:
        yield ok(f"both compile, link and run, with {compiler_by_wrapper[context.toolchain.cxx]}")


def check_assembler(context: CheckContext) -> Iterator[Finding]:
    """Check that the assembler accepts each instruction set that the compiler will emit."""
    accepted = []
    for sample in data.checks().assembler:
        if sample.switch and not context.is_on(sample.switch):
            continue
        (context.scratch / "sample.c").write_text(sample.code)
        if not run_compiler(context, "c", *sample.flags, "-S", "sample.c").ok:
            # The build does not use instructions that the compiler cannot emit.
            continue
        result = run_compiler(context, "c", *sample.flags, "-c", "sample.c")
        if not result.ok:
            summary = f"the compiler emits {sample.name}, which the assembler refuses"
            yield explain_failure(summary, result, "add binutils to modules.load")
            return
        accepted.append(sample.name)

    if accepted:
        yield ok(f"accepts {', '.join(accepted)}")
    else:
        yield skip_for_broken_wrappers()


def check_linker(context: CheckContext) -> Iterator[Finding]:
    """Check that the faster linker works here. The build uses that linker only if this check passes.

    A test library is linked, patched and loaded in the same way as torch's libraries will be.
    """
    name = get_cpu_defaults(context.site).linker
    program = context.host.layout.tools_environment / "bin" / name
    is_wanted = context.is_on("USE_FAST_LINKER") and not context.is_on("USE_PRIORITIZED_TEXT_FOR_LD", "0")
    if not (name and program.exists() and is_wanted):
        return

    (context.scratch / "ld").symlink_to(program)
    library = context.scratch / "linked.so"
    flags = [f"-B{context.scratch}/", "-shared", "-fPIC", "-fopenmp"]
    result = run_compiler(context, "c++", *flags, PROGRAMS / "linked.cpp", "-o", library)
    if result.ok and name.encode() not in library.read_bytes():
        yield Finding("", NOTE, f"the compiler or its flags choose their own linker, so {name} is not used")
        return
    if result.ok:
        result = _add_environment_to_rpath(context, library)
    if result.ok:
        result = _load_in_python(context, library)

    if result.ok:
        yield ok(f"{name} links a library that uses MPI, OpenMP and exceptions")
    else:
        summary = f"{name} does not work here, so the system's linker is used"
        yield Finding("", NOTE, summary, indent_last_lines(result.text, 2))


def _add_environment_to_rpath(context: CheckContext, library: Path) -> CommandResult:
    folders = list(elf.read_rpath(library) or ())
    folders.append(f"{context.plan.environment.prefix}/lib")
    return context.capture("patchelf", "--force-rpath", "--set-rpath", ":".join(folders), library)


def check_runtime(context: CheckContext) -> Iterator[Finding]:
    """Check that the target Python can load this compiler's C++ and OpenMP code.

    Python itself loads the libraries. ldd does not know Python's RPATH, so it would call a broken pair healthy.
    """
    outcomes = [_find_runtime_problem(context, "libstdc++.so.6", "cxx.cpp", "-pthread")]
    if context.is_on("USE_OPENMP"):
        outcomes.append(_find_runtime_problem(context, "libgomp.so.1", "openmp.cpp", "-fopenmp"))

    problems = []
    for problem in outcomes:
        if problem and problem not in problems:
            problems.append(problem)
    yield from problems
    if not problems:
        yield ok("a C++ and an OpenMP library load in the target Python")


def _find_runtime_problem(context: CheckContext, runtime: str, source: str, flag: str) -> Finding | None:
    """Build `source` into a library that uses `runtime`, and load it in the target Python. Return None on success."""
    library = context.scratch / f"{source}.so"
    build = run_compiler(context, "c++", "-shared", "-fPIC", flag, PROGRAMS / source, "-o", library)
    if not build.ok:
        return explain_failure(f"a library that uses {runtime} cannot be built", build, "load a complete GCC")

    load = _load_in_python(context, library)
    prefix = Path(context.plan.environment.prefix)
    shortfall = runtimes.find_shortfall(context.executor, context.toolchain.cxx, prefix, runtime)
    if shortfall:
        template = data.checks().runtimes[runtime].by_hand
        command = template.format(prefix=shlex.quote(str(prefix)), good=shlex.quote(str(shortfall.good)))
        last_error_line = load.err.strip().rpartition("\n")[2]
        evidence = last_error_line or f"{prefix}/lib/{runtime} lacks {shortfall.missing}"
        fix = f"--set conda.in_place=false, for a clone that hpctorch repairs; or run: {command}"
        return fault(f"the environment's {runtime} lacks symbols that this compiler's code needs", evidence, fix)

    if load.ok:
        return None
    if context.host.submits and "cannot open shared object" in load.err:
        return defer_to_job("whether Python finds the MPI's libraries, as it does not here")
    fix = "check the LD_LIBRARY_PATH that the modules set"
    return explain_failure(f"Python cannot load a library that uses {runtime}", load, fix)
