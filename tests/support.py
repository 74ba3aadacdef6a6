"""What the tests share: a user at a shell, the miniature's repositories, and real tools from conda-forge."""

import base64
import fcntl
import hashlib
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil
import yaml

from hpctorch import cli, data
from hpctorch.cluster import shell
from hpctorch.diagnose.checks import CHECKS
from hpctorch.envs import conda

TESTS = Path(__file__).resolve().parent
ROOT = TESTS.parent
LAB = TESTS / "lab"
HPCTORCH = str(Path(sys.executable).with_name("hpctorch"))
BUILD_TOOLS = [*data.packages().tools, data.machines().cpus["x86_64"].linker]
LMOD = "/usr/share/lmod/lmod"
# Downloads are kept between runs.
CACHE = Path(os.environ.get("HPCTORCH_TEST_CACHE") or Path.home() / ".cache/hpctorch-tests")
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
IMAGE = Path("/var/cache/hpctorch-tests/image")  # from tools/install-debian-packages
# The layout of the libraries that patchelf 0.18 damages.
OLD_LAYOUT = "-Wl,-z,max-page-size=0x200000,-z,noseparate-code"
LOOPBACK_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}


# Its children have hpctorch imported already, which spares each command a third of a second.
FORKS = multiprocessing.get_context("forkserver")
COMMANDS = ("build", "check", "doctor", "explain", "pack", "record", "sbatch", "site", "status", "use", "workspace")
FORKS.set_forkserver_preload(
    [*(f"hpctorch.cli.{name}" for name in COMMANDS), "pytest", "elftools.elf.elffile", "filelock"]
)


def run(*argv, code=0, **options):
    """Asserts the exit code, unless that is None. `.text` is stdout and stderr."""
    return expect(subprocess.run(list(map(str, argv)), capture_output=True, text=True, timeout=500, **options), code)


def expect(result, code):
    result.text = result.stdout + result.stderr
    assert code is None or result.returncode == code, f"{result.args} exited with {result.returncode}:\n{result.text}"
    return result


def call_main(arguments, env, cwd, umask, streams):
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    os.umask(umask)
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR), number)
    sys.stdin = open(0)  # noqa: SIM115
    sys.exit(cli.main(arguments))


def wait_for(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while (asked := time.monotonic()) and not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05 + 3 * (time.monotonic() - asked))  # so that asking leaves the cores to the work
    return result


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def write(path, text, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


@contextmanager
def alone(name):
    """The test workers share the cache."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def slurm_lab(settings="", job_submit=None, read_only=None):
    """A private two-node Slurm, with these lines of slurm.conf. Yields the variables that select it."""
    folder = Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp"))
    if job_submit:
        write(folder / ".slurm-lab", "")  # or the script would refuse a folder that is not empty
        write(folder / "job_submit.lua", job_submit)
    # Only the daemons, and so the jobs, see that folder as read-only.
    mounted = ["unshare", "-m", "sh", "-c", 'mount --bind -o ro "$0" "$0" && exec "$@"', read_only] if read_only else []
    exports = run(*mounted, "env", f"SLURM_LAB_CONF={settings}", LAB / "slurm-lab", "start", folder).stdout
    try:
        yield dict(line.removeprefix("export ").split("=", 1) for line in exports.splitlines())
    finally:
        run(LAB / "slurm-lab", "stop", folder)
        shutil.rmtree(folder)


def start_again(user, job):
    """Start a requeued job without Slurm's pause of two minutes.

    A node refuses a job in the second in which it has killed that job, and the job is then lost.
    """
    user.run("scontrol", "update", f"JobId={job}", "StartTime=now+3")


@cache
def micromamba():
    program = CACHE / "micromamba/bin/micromamba"
    with alone("micromamba"):
        if not program.exists():
            conda.install_micromamba(CACHE / "micromamba", ["conda-forge"], CACHE / "downloads", os.environ)
    return program


def build_tools():
    return tool("build-tools", *BUILD_TOOLS)


@cache
def quick_micromamba():
    """A stand-in for speed, around the real one: it shares the build tools, each week's solves and bytecode."""
    script = (TESTS / "quick-micromamba").read_text()
    for name, value in {"REAL": micromamba(), "TOOLS": build_tools(), "SPECS": " ".join(BUILD_TOOLS)}.items():
        script = script.replace(f"@{name}@", str(value))
    program = CACHE / "quick/bin/micromamba"
    with alone("quick"):
        if not program.exists() or program.read_text() != script:
            write(program, script, 0o755)
    return program


def tool(name, *specs, without=()):
    """A prefix with these conda-forge packages."""
    prefix = CACHE / "tools" / name
    stamp = prefix / "specs.json"
    with alone(name):
        if not stamp.exists() or json.loads(stamp.read_text()) != [*specs, *without]:
            shutil.rmtree(prefix, ignore_errors=True)
            home = str(CACHE / "tools-home")
            env = {**os.environ, "HOME": home, "MAMBA_ROOT_PREFIX": home, "MAMBA_COMPILE_PYC": "false"}
            program = micromamba()
            with alone("tools"):
                run(program, "create", "--yes", "--prefix", prefix, "--channel=conda-forge", *specs, env=env)
            for pattern in without:
                for path in prefix.glob(pattern):
                    path.unlink()
            stamp.write_text(json.dumps([*specs, *without]))
    return prefix


def bad_patchelf():
    """Its makers have withdrawn it, but pip still gives it to an exact pin."""
    folder = CACHE / "tools/bad-patchelf"
    with alone("bad-patchelf"):
        if not (folder / "bin/patchelf").exists():
            run(sys.executable, "-m", "pip", "install", "--upgrade", "--target", folder, "patchelf==0.18.0.0")
    return folder / "bin/patchelf"


def apptainer():
    return tool("apptainer", "apptainer") / "bin/apptainer"


def other_open_mpi():
    """Not Debian's, so only a module can supply it. Without conda's runtimes, as a site's MPI would be."""
    return tool("openmpi", "openmpi=4.1.5=h*", without=["lib/libstdc++*", "lib/libgomp*"])


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "protocol.file.allow=always"]
    return run("git", *identity, "-C", folder, *arguments).stdout.strip()


def commit(folder, tag=None):
    if not (folder / ".git").exists():
        git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message=change")
    if tag:
        git(folder, "tag", "--annotate", "--message=release", tag)
    return git(folder, "rev-parse", "HEAD")


def miniature(folder, torch="2.6.0", vision="0.21.0", front_end="setuptools"):
    """Tagged repositories. Returns the profile sections that name them."""
    for name, version in (("torch", torch), ("vision", vision)):
        shutil.copytree(TESTS / "miniature" / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        write(folder / name / "version.txt", f"{version}a0\n")
    project = (folder / f"torch/front-ends/{front_end}.toml").read_text()
    write(folder / "torch/pyproject.toml", project.replace("@VERSION@", torch))
    if front_end != "setuptools":
        write(folder / "torch/setup.py", "raise SystemExit('setup.py is gone')\n")
    commit(folder / "torch", f"v{torch}")
    commit(folder / "vision", f"v{vision}")
    return {
        "torch": {"version": torch, "source": str(folder / "torch")},
        "torchvision": {"version": vision, "source": str(folder / "vision")},
    }


class User:
    """Someone with a home and a working folder of their own."""

    def __init__(self, folder, **variables):
        self.folder = folder
        self.home = folder / "home"
        self.home.mkdir(parents=True)
        self.workspace = folder / "ws"
        self.cache = CACHE / os.environ.get("PYTEST_XDIST_WORKER", "gw0")
        foreign = (
            "SLURM_",
            "SBATCH_",
            "LMOD",
            "MODULE",
            "LOADEDMOD",
            "_LMFILES_",
            "_Module",
            "__LMOD",
            "BASH_",
            "XDG_",
        )
        self.env = {
            **{
                name: value
                for name, value in shell.scrub_environment(os.environ).items()
                if not name.startswith(foreign)
            },
            **LOOPBACK_MPI,
            "HOME": str(self.home),
            "USER": psutil.Process().username(),
            "PATH": f"{quick_micromamba().parent}:{SYSTEM_PATH}",
            "MODULESHOME": LMOD,
            "MAMBA_COMPILE_PYC": "false",
            **variables,
        }

    def profile(self, name="test", **sections):
        """For speed it skips the check step's trials and does without MKL, unless it has those keys of its own."""
        sections.setdefault("blas", "OpenBLAS")
        sections.setdefault("check", {"skip": list(CHECKS)})
        paths = {"workspace": str(self.workspace), "cache": str(self.cache), **sections.pop("paths", {})}
        return write(self.folder / f"{name}.yaml", yaml.safe_dump({**sections, "paths": paths}))

    def environment(self, prefix, *specs):
        """A conda environment of the user's own."""
        cache = self.cache / "conda"
        env = {"HOME": str(cache / "home"), "MAMBA_ROOT_PREFIX": str(cache), "CONDA_PKGS_DIRS": str(cache / "pkgs")}
        cache.mkdir(parents=True, exist_ok=True)
        self.run("micromamba", "create", "--yes", "--prefix", prefix, "--channel=conda-forge", *specs, env=env)
        return prefix

    def run(self, *argv, code=0, env=None, **options):
        return run(*argv, code=code, env={**self.env, **(env or {})}, cwd=self.folder, **options)

    def hpctorch(self, *arguments, code=0, env=None, umask=0o022, input=""):
        """The command's own `main`, in a new process."""
        with tempfile.TemporaryDirectory() as folder:
            streams = [write(Path(folder, name), text) for name, text in (("in", input), ("out", ""), ("err", ""))]
            words, env = list(map(str, arguments)), {**self.env, **(env or {})}
            process = FORKS.Process(target=call_main, args=(words, env, self.folder, umask, streams))
            process.start()
            process.join(500)
            process.kill()
            out, err = (path.read_text() for path in streams[1:])
        return expect(subprocess.CompletedProcess(words, process.exitcode, out, err), code)

    def build(self, *words, **options):
        """Of the profile in `self.site`. A word with `=` in it is a setting."""
        arguments = [each for word in map(str, words) for each in (("--set", word) if "=" in word else (word,))]
        return self.hpctorch("build", "--site", self.site, *arguments, **options)

    def with_a_plain_build(self):
        """Of the miniature's torch alone, without modules."""
        torch = miniature(self.folder / "sources")["torch"]
        self.site = self.profile(conda={"python": "3.11"}, torch=torch, torchvision=False)
        self.build()
        self.first_build = self.current
        return self

    def start(self, *arguments, env=None):
        """In the background. Its output goes to `.output`."""
        output = self.folder / f"output-{time.monotonic_ns()}"
        with output.open("w") as file:
            argv = [HPCTORCH, *map(str, arguments)]
            options = {"env": {**self.env, **(env or {})}, "cwd": self.folder, "stdout": file, "stderr": file}
            # A shell starts its background jobs, such as these tests, with Ctrl-C ignored.
            process = subprocess.Popen(argv, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **options)
        process.output = output
        return process

    def python(self, code, build=None, **options):
        """As a job would: in dash, through activate.sh."""
        activate = (build or self.workspace / "current") / "activate.sh"
        return self.run("dash", "-euc", '. "$0"; python -c "$1"', activate, code, **options).stdout.strip()

    def status(self):
        return json.loads(self.hpctorch("status", "--json", "--workspace", self.workspace).stdout)

    @property
    def current(self):
        return (self.workspace / "current").resolve()


class Gate:
    """Holds the miniature's compile half-way."""

    def __init__(self, path):
        self.path = write(path, "")
        self.reached = Path(f"{path}.reached")
        self.env = {"MINIATURE_GATE": str(path)}

    def wait(self):
        """The id of the waiting process, which stands for a compiler."""
        pid = int(wait_for(lambda: self.reached.exists() and self.reached.read_text()))
        self.reached.unlink()
        return pid

    def open(self):
        self.path.unlink(missing_ok=True)


def mapped(name):
    """Python code that prints the files mapped under this name once torch is imported."""
    lines = "{line.split()[-1] for line in open('/proc/self/maps')}"
    return f"import torch; print(*sorted(path for path in {lines} if {name!r} in path.rpartition('/')[2]))"


def make_wheel(path, contents, requirements=()):
    """Write a small wheel with these files, and a RECORD that has their hashes."""
    name, version, *tags = path.stem.split("-")
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in requirements)
    contents = {
        **contents,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {'-'.join(tags)}\n",
    }
    record = f"{info}/RECORD,,\n"
    for member, text in contents.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=").decode()
        record += f"{member},sha256={digest},{len(text)}\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in {**contents, f"{info}/RECORD": record}.items():
            wheel.writestr(member, text)
    return path


def wheel_that_needs(folder, name, requirement, version="1"):
    make_wheel(folder / f"{name}-{version}-py3-none-any.whl", {f"{name}.py": ""}, [requirement])


def link_commands(folder):
    """Make a folder for PATH that has hpctorch and uv, but not the Python that they are installed in."""
    folder.mkdir(parents=True)
    for name in ("hpctorch", "uv"):
        (folder / name).symlink_to(Path(sys.executable).with_name(name))
    return folder


def list_installed(venv):
    """List a venv's packages with their versions, without those of its build."""
    infos = venv.glob("lib/python3.11/site-packages/*.dist-info")
    return sorted(info.stem for info in infos if (info / "INSTALLER").read_text().strip() != "hpctorch")


def write_mpi_extension(folder, name="mpi_ops"):
    """Write a project whose extension compiles only if the compiler finds mpi.h."""
    extension = f"Extension({name!r}, ['ops.c'])"
    write(
        folder / "setup.py", f"from setuptools import *\nsetup(name={name!r}, version='1', ext_modules=[{extension}])"
    )
    source = f"""#include <Python.h>
#include <mpi.h>
static PyModuleDef module = {{PyModuleDef_HEAD_INIT, "{name}"}};
PyMODINIT_FUNC PyInit_{name}(void) {{ int flag; MPI_Initialized(&flag); return PyModule_Create(&module); }}
"""
    write(folder / "ops.c", source)
    return folder


def cuda():
    """The compiler, without the large libraries."""
    return tool(
        "cuda", "cuda-version=12.4", "cuda-nvcc-tools", "cuda-nvcc-dev_linux-64", "cuda-nvvm-impl", "cuda-cudart-dev"
    )


def with_cuda(*settings):
    return (
        f"cuda.home={cuda()}",
        "cuda.arch=8.0",
        *(f"cuda.{key}=false" for key in ("nccl", "cudnn", "triton")),
        *settings,
    )


def library(path, code, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    run(
        "gcc",
        "-shared",
        "-fPIC",
        f"-Wl,-soname,{path.name},--no-as-needed",
        "-xc",
        "-",
        "-xnone",
        "-o",
        path,
        *flags,
        input=code,
    )
    return path


def kill_during(user, step, *arguments, **options):
    process = user.start(*arguments, **options)
    wait_for(lambda: f"{step} ..." in process.output.read_text())
    kill_with_children(process)


def kill_with_children(process):
    """As a node's failure would. A pip that lived on would still be writing when the next build starts."""
    process.send_signal(signal.SIGSTOP)
    if process.poll() is None:
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
    process.kill()
    process.wait()


def sets(settings):
    return [word for setting in settings for word in ("--set", setting)]


class PrebuiltUser(User):
    """Someone with a prebuilt build of real PyTorch, in `first`."""

    def activated(self, command, **options):
        """Run a shell command as a job would, with that build active."""
        return self.run("dash", "-c", f". {self.first}/activate.sh && {command}", **options)

    def write_job(self, command, *options, name="job", nodes=2):
        """Write the script that `sbatch --run` prints."""
        script = self.hpctorch("sbatch", "--site", self.site, "--nodes", nodes, "--run", command, *options).stdout
        return write(self.folder / f"{name}.sbatch", script)

    def queue(self, script, *options, env=None):
        return Job(self, script, options, env)

    def submit(self, command, *options, nodes=2):
        """Run a command through `sbatch --run`, and return the job's output."""
        return self.queue(self.write_job(command, *options, nodes=nodes)).wait()


class Job:
    """A batch script in Slurm's queue."""

    def __init__(self, user, script, options=(), env=None):
        self.user = user
        self.log = script.with_suffix(".out")
        self.log.unlink(missing_ok=True)
        self.id = user.run("sbatch", "--parsable", f"--output={self.log}", *options, script, env=env).stdout.strip()

    @property
    def output(self):
        return self.log.read_text() if self.log.exists() else ""

    @property
    def state(self):
        return self.user.run("squeue", "--noheader", f"--jobs={self.id}", "--format=%T", code=None).stdout.strip()

    def wait_for(self, text, count=1):
        wait_for(lambda: self.output.count(text) >= count or not self.state)
        assert self.output.count(text) >= count, self.output

    def signal(self, name, *options):
        self.user.run("scancel", f"--signal={name}", *options, self.id)

    def wait(self):
        """Wait until the job has left the queue, and return its output."""
        wait_for(lambda: not self.state)
        return self.output


def make_prebuilt_user(folder, slurm):
    """Build on the official CPU wheel, through Slurm."""
    # With more ranks than cores, a rank that waits must leave its core to the others.
    user = PrebuiltUser(folder, OMPI_MCA_mpi_yield_when_idle="1", **slurm)
    user.site = user.profile(
        check={},
        conda={"python": "3.11"},
        torch={"version": "2.13.0", "prebuilt": True, "env": {"USE_X": 1}},
        torchvision=False,
        slurm={"partition": "a100", "time": "3:00:00", "cpus-per-task": 2, "mem": "6G"},
    )
    user.said = user.build().text
    user.first = user.current
    return user


def edit_in_secret(path):
    """Change a file's last byte, and keep its size and its mtime."""
    status = path.stat()
    with path.open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        last = file.read(1)
        file.seek(-1, os.SEEK_END)
        file.write(b" " if last != b" " else b"\n")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
