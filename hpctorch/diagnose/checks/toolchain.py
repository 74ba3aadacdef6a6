"""The compilers, the assembler, and the run-time libraries that their output needs."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from hpctorch import data
from hpctorch.diagnose.checks.subject import PROGRAMS, Subject, failed, fault, for_the_job, ok
from hpctorch.envs import runtimes
from hpctorch.finding import NOTE, UNCHECKED, Finding
from hpctorch.plan.variables import cpu_defaults
from hpctorch.system import elf
from hpctorch.system.executor import CommandResult
from hpctorch.text import last_lines

LOAD = "import ctypes, sys; sys.exit(ctypes.CDLL(sys.argv[1]).probe())"


def compile_as(subject: Subject, language: str, *arguments: str | Path) -> CommandResult:
    """With the wrapper and the flags that torch's build will use."""
    wrapper, flags = (subject.toolchain.cc, "CFLAGS") if language == "c" else (subject.toolchain.cxx, "CXXFLAGS")
    own = shlex.split(f"{subject.executor.env.get(flags, '')} {subject.executor.env.get('LDFLAGS', '')}")
    return subject.capture(wrapper, *own, *arguments)


def not_built() -> Finding:
    return Finding("", UNCHECKED, "the wrappers must work first")


def build_mpi_program(subject: Subject, language: str) -> CommandResult:
    """As ./c or ./c++. Cray's and NVIDIA's compilers go by the suffix."""
    source = subject.scratch / ("mpi.c" if language == "c" else "mpi.cpp")
    source.write_bytes((PROGRAMS / "mpi.c").read_bytes())
    return compile_as(subject, language, source, "-o", language)


def wrappers(subject: Subject) -> Iterator[Finding]:
    behind = {}
    for language, key, wrapper in (("c", "cc", subject.toolchain.cc), ("c++", "cxx", subject.toolchain.cxx)):
        fix = f"load the compiler that this MPI was built with in modules.load, or correct compilers.{key}"
        if not (answer := build_mpi_program(subject, language)).ok:
            yield failed(f"{wrapper} cannot compile and link an MPI program", answer, fix)
        elif (answer := subject.capture(subject.scratch / language)).ok:
            behind[wrapper] = re.findall(r"^compiler=(.*)$", answer.out, re.MULTILINE)[0]
        elif subject.host.submits:
            yield for_the_job(f"whether what {wrapper} builds runs, as it does not here")
        else:
            yield failed(f"what {wrapper} builds does not run", answer, fix)
    if len(set(behind.values())) > 1:
        evidence = "\n".join(f"{wrapper} runs {compiler}" for wrapper, compiler in behind.items())
        fix = "take compilers.cc and compilers.cxx from one MPI, and unset OMPI_CC, OMPI_CXX, MPICH_CC and MPICH_CXX"
        yield fault("the two wrappers run different compilers", evidence, fix)
    elif len(behind) == 2:
        yield ok(f"both compile, link and run, with {behind[subject.toolchain.cxx]}")


def assembler(subject: Subject) -> Iterator[Finding]:
    tried = []
    for row in data.checks().assembler:
        if row.switch and not subject.is_on(row.switch):
            continue
        (subject.scratch / "sample.c").write_text(row.code)
        # What the compiler cannot emit, the build will not ask of it.
        if compile_as(subject, "c", *row.flags, "-S", "sample.c").ok:
            tried.append(row.name)
            if not (answer := compile_as(subject, "c", *row.flags, "-c", "sample.c")).ok:
                summary = f"the compiler emits {row.name}, which the assembler refuses"
                yield failed(summary, answer, "add binutils to modules.load")
                return
    yield ok(f"accepts {', '.join(tried)}") if tried else not_built()


def linker(subject: Subject) -> Iterator[Finding]:
    """The build uses the faster linker only if this passes. The library goes the way that torch's will."""
    name = cpu_defaults(subject.site).linker
    program = subject.host.layout.tools_environment / "bin" / name
    is_wanted = subject.is_on("USE_FAST_LINKER") and not subject.is_on("USE_PRIORITIZED_TEXT_FOR_LD", "0")
    if not (name and program.exists() and is_wanted):
        return
    (subject.scratch / "ld").symlink_to(program)
    library, source = subject.scratch / "linked.so", PROGRAMS / "linked.cpp"
    answer = compile_as(subject, "c++", f"-B{subject.scratch}/", "-shared", "-fPIC", "-fopenmp", source, "-o", library)
    if answer.ok and name.encode() not in library.read_bytes():
        yield Finding("", NOTE, f"the compiler or its flags choose their own linker, so {name} is not used")
        return
    if answer.ok:
        folders = ":".join([*(elf.search_path(library) or ()), f"{subject.plan.environment.prefix}/lib"])
        answer = subject.capture("patchelf", "--force-rpath", "--set-rpath", folders, library)
    if answer.ok:
        answer = subject.capture(subject.python, "-c", LOAD, library)
    if answer.ok:
        yield ok(f"{name} links a library that uses MPI, OpenMP and exceptions")
    else:
        yield Finding(
            "", NOTE, f"{name} does not work here, so the system's linker is used", last_lines(answer.text, 2)
        )


def runtime(subject: Subject) -> Iterator[Finding]:
    """ldd would call a broken pair healthy, as it does not know Python's RPATH. So Python itself loads the library."""
    prefix = Path(subject.plan.environment.prefix)
    problems = []
    for name, source, flag in (("libstdc++.so.6", "cxx.cpp", "-pthread"), ("libgomp.so.1", "openmp.cpp", "-fopenmp")):
        if name == "libgomp.so.1" and not subject.is_on("USE_OPENMP"):
            continue
        library = subject.scratch / f"{source}.so"
        if not (answer := compile_as(subject, "c++", "-shared", "-fPIC", flag, PROGRAMS / source, "-o", library)).ok:
            problems.append(failed(f"a library that uses {name} cannot be built", answer, "load a complete GCC"))
            continue
        answer = subject.capture(subject.python, "-c", LOAD, library)
        shortfall = runtimes.shortfall(subject.executor, subject.toolchain.cxx, prefix, name)
        if shortfall:
            command = (
                data.checks()
                .runtimes[name]
                .by_hand.format(prefix=shlex.quote(str(prefix)), good=shlex.quote(str(shortfall.good)))
            )
            evidence = answer.err.strip().rpartition("\n")[2] or f"{prefix}/lib/{name} lacks {shortfall.missing}"
            fix = f"--set conda.in_place=false, for a clone that hpctorch repairs; or run: {command}"
            problems.append(
                fault(f"the environment's {name} lacks symbols that this compiler's code needs", evidence, fix)
            )
        elif not answer.ok and subject.host.submits and "cannot open shared object" in answer.err:
            problems.append(for_the_job("whether Python finds the MPI's libraries, as it does not here"))
        elif not answer.ok:
            fix = "check the LD_LIBRARY_PATH that the modules set"
            problems.append(failed(f"Python cannot load a library that uses {name}", answer, fix))
    yield from list(dict.fromkeys(problems)) or [ok("a C++ and an OpenMP library load in the target Python")]
