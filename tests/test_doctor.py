"""doctor on a stand-in torch. NCCL and its plugin are stand-ins too; libfabric, OpenMP, MPI and patchelf are real."""

import ctypes.util
import json
import re
import sys
from pathlib import Path

import pytest
from support import HPCTORCH, OLD_LAYOUT, bad_patchelf, library, run, tool, write

from hpctorch.diagnose.doctor import loading, survey
from hpctorch.diagnose.doctor.report import make_reports
from hpctorch.system.executor import Executor

TORCH = """
import ctypes, os
from types import SimpleNamespace as Space
ctypes.CDLL(os.path.dirname(__file__) + "/libtorch_cuda.so", ctypes.RTLD_GLOBAL)
__version__, version, cuda = "2.6.0", Space(), Space(nccl=Space(version=lambda: (2, 21, 5)))
"""
PLUGIN = """
const char *banner = "NET/OFI Initializing aws-ofi-nccl {version}", *kind = "Configuring AWS-specific options";
int ncclNetPlugin_v{interface};
"""


def nccl(folder, code, more=""):
    return library(folder / "libnccl.so.2", f"int ncclGetVersion(int *v) {{ *v = {code}; return 0; }} {more}")


def plugin(folder, *flags, version="1.6.0aws", interface=6, name="libnccl-net.so"):
    return library(folder / name, PLUGIN.format(version=version, interface=interface), *flags)


def install_torch(user, *flags, code="", shared=True, tag="--disable-new-dtags"):
    """As PyPI's: its own NCCL beside it, found through an RPATH."""
    package = user.folder / "site/torch"
    write(package / "__init__.py", TORCH)
    write(package / "distributed.py", "def is_nccl_available(): return True")
    own = [nccl(package / "nccl", 22105, "void ncclCommSplit() {}")] if shared else []
    library(package / "libtorch_cuda.so", code, *own, f"-Wl,{tag},-rpath,$ORIGIN/nccl,-z,now", *flags)
    user.env["PYTHONPATH"] = str(package.parent)
    return package


def doctor(user, *arguments, code=0, python=sys.executable, **env):
    env = {name: str(value) for name, value in env.items()}
    report = json.loads(user.hpctorch("doctor", "--json", "--python", python, *arguments, code=code, env=env).stdout)
    report["first"] = {entry["role"]: entry for entry in reversed(report["libraries"])}
    report["said"] = "\n".join(" | ".join(finding.values()) for finding in report["findings"])
    return report


def test_the_version_is_the_loaded_files_and_the_reason_is_the_loaders(user):
    package = install_torch(user)
    site = nccl(user.folder / "site-nccl", 22203)
    report = doctor(user, LD_LIBRARY_PATH=site.parent)
    assert report["first"]["nccl"]["version"] == "2.21.5"
    assert report["first"]["nccl"]["why"] == f"RPATH of {package}/libtorch_cuda.so"
    assert "warning | another copy is loaded in place of the site's" in report["said"]

    report = doctor(user, LD_PRELOAD=site)
    assert report["first"]["nccl"]["path"] == str(site)
    assert report["first"]["nccl"]["why"] == "LD_PRELOAD"
    assert "warning | torch was built with NCCL 2.21.5, but loads 2.22.3" in report["said"]
    assert "but loads 2.8.4" in doctor(user, code=1, LD_PRELOAD=nccl(user.folder / "old", 2804))["said"]


def test_a_newer_nccl_that_is_linked_into_the_wheel_is_intended(user):
    package, site = install_torch(user), nccl(user.folder / "site-nccl", 22203)
    (package.parent / "nvidia/nccl/lib").mkdir(parents=True)
    (package.parent / "nvidia/nccl/lib/libnccl.so.2").symlink_to(site)
    assert "was built with" not in doctor(user, LD_PRELOAD=site)["said"]


def test_a_static_nccl_is_not_confused_with_one_on_the_path(user):
    install_torch(user, shared=False)
    found = doctor(user, LD_LIBRARY_PATH=nccl(user.folder / "other", 22203).parent)["first"]["nccl"]
    assert found["version"] == "2.21.5"
    assert found["why"] == "linked in statically"


def test_two_real_libfabrics_are_told_apart(user):
    install_torch(user)
    debians = Path(run("gcc", "-print-file-name=libfabric.so.1").stdout.strip())
    folder = plugin(user.folder / "ofi", debians).parent
    old = doctor(user, "--fabric=efa", LD_LIBRARY_PATH=folder)
    assert old["first"]["plugin"]["version"] == "1.6.0aws"
    assert old["first"]["libfabric"]["version"] == "1.17.0"
    assert old["set"] == {"FI_EFA_SET_CUDA_SYNC_MEMOPS": "0"}

    new = doctor(user, "--fabric=efa", LD_LIBRARY_PATH=f"{folder}:{tool('libfabric', 'libfabric1>=2')}/lib")
    assert new["first"]["libfabric"]["version"].startswith("2.")
    assert new["set"] == {}


def test_the_plugin_is_searched_for_as_nccl_would(user):
    package = install_torch(user)
    plugin(package / "nccl")
    assert doctor(user)["first"]["plugin"]["why"] == f"RPATH of {package}/libtorch_cuda.so"
    install_torch(user, tag="--enable-new-dtags")  # a RUNPATH is not inherited
    assert "will fall back to TCP" in doctor(user, "--fabric=efa")["said"]

    assert "NCCL_NET demands it" in doctor(user, code=1, NCCL_NET="AWS Libfabric")["said"]
    assert "fall back to TCP" in user.hpctorch("doctor", "--export", "--fabric=efa", "--python", sys.executable).stderr

    named = plugin(user.folder / "ofi", version="1.5.0", name="libnccl-net-ofi.so").parent
    advised = doctor(user, "--fabric=efa", LD_LIBRARY_PATH=named)["set"]
    assert advised["NCCL_NET_PLUGIN"] == "ofi"
    assert advised["FI_PROVIDER"] == "efa"


def test_a_plugin_that_this_nccl_cannot_use(user):
    install_torch(user)
    said = doctor(user, code=1, LD_LIBRARY_PATH=plugin(user.folder / "old", interface=4).parent)["said"]
    assert "offers v4; NCCL takes v5 to v8" in said
    gone = library(user.folder / "gone/libgone.so", "")
    assert (
        "libgone.so: cannot open"
        in doctor(user, code=1, LD_LIBRARY_PATH=plugin(user.folder / "broken", gone).parent)["said"]
    )


def test_a_missing_symbol_is_traced_to_the_library_that_lacks_it(user):
    install_torch(user, code="void ncclCommSplit(); void use() { ncclCommSplit(); }", tag="--enable-new-dtags")
    old = nccl(user.folder / "old", 21403, 'const char *banner = "NCCL version 2.14.3+cuda11.7";')
    said = doctor(user, code=1, LD_LIBRARY_PATH=old.parent)["said"]
    assert "undefined symbol: ncclCommSplit" in said
    assert f"{old} is 2.14.3 (LD_LIBRARY_PATH)" in said


@pytest.mark.parametrize(("body", "verb"), [("*(volatile int *)0 = 1;", "crashes"), ("for (;;) pause();", "hangs")])
def test_a_crash_or_a_hang_names_the_library_and_the_symbol(user, body, verb):
    code = f"int pause(); void set_up() {{ {body} }} __attribute__((constructor)) static void start() {{ set_up(); }}"
    culprit = library(user.folder / "libculprit.so", code)
    install_torch(user, culprit, f"-Wl,-rpath,{user.folder}")
    assert f"{verb} in {culprit}, in set_up" in doctor(user, "--timeout=3", code=1)["said"]


def test_llvms_libgomp_and_two_openmp_runtimes(user):
    prefix = tool("llvm-openmp", "python=3.8", "_openmp_mutex=*=*_llvm")
    package = install_torch(
        user, "-lgomp", code="int acc_get_device_type(); int use() { return acc_get_device_type(); }"
    )
    said = doctor(user, code=1, python=prefix / "bin/python")["said"]
    assert "version `OACC_2.0' not found" in said
    assert "LLVM's OpenMP" in said

    gnu = run("gcc", "-print-file-name=libgomp.so.1").stdout.strip()
    write(package / "__init__.py", f"{TORCH}\nctypes.CDLL('libiomp5.so')")  # as MKL does
    assert "two OpenMP runtimes" in doctor(user, code=1, python=prefix / "bin/python", LD_PRELOAD=gnu)["said"]


def test_a_library_that_patchelf_misaligned(user):
    damaged = library(user.folder / "libnvToolsExt.so.1", "int f() { return 1; }", OLD_LAYOUT)
    install_torch(user, damaged, f"-Wl,-rpath,{user.folder}")
    assert doctor(user)["said"] == ""
    run(bad_patchelf(), "--set-rpath", "$ORIGIN", damaged)
    assert str(damaged) in doctor(user)["said"]

    old_loader = tool("glibc", "sysroot_linux-64=2.17") / "x86_64-conda-linux-gnu/sysroot/lib64/ld-linux-x86-64.so.2"
    refusal = run(old_loader, "--list", damaged, code=127).text
    assert "misaligned-library" in user.hpctorch("explain", "-", input=refusal).stdout


def test_open_mpi_and_its_gpu_awareness(user):
    install_torch(user, "-lmpi")
    found = doctor(user)["first"]["mpi"]
    assert found["version"][:11] == "Open MPI v4"
    assert found["details"]["gpu"] == "built without CUDA"


def test_export_and_the_python_call_keep_what_was_chosen_unless_it_aborts(user):
    install_torch(user)
    write(user.home / ".nccl.conf", "# the site's\nNCCL_CROSS_NIC=2\n")
    chosen = {"FI_MR_CACHE_MONITOR": "kdreg2; touch pwned"}
    script = f'eval "$({HPCTORCH} doctor --export --python {sys.executable} --fabric "$0")"; env'
    env = user.run("dash", "-c", script, "slingshot", env=chosen).stdout
    assert "FI_CXI_DISABLE_HOST_REGISTER=1\n" in env
    assert "FI_MR_CACHE_MONITOR=kdreg2; touch pwned\n" in env
    assert "NCCL_CROSS_NIC" not in env

    env = user.run("dash", "-c", script, "efa", env={"FI_EFA_IFACE": "", "RDMAV_FORK_SAFE": "1"}).stdout
    assert "FI_EFA_IFACE" not in env
    assert "RDMAV_FORK_SAFE=1" in env

    call = "import hpctorch.fabric, os; changes = hpctorch.fabric.apply('efa'); name = 'FI_EFA_IFACE'"
    call += "; print(changes[name], name in os.environ, os.environ['FI_EFA_SET_CUDA_SYNC_MEMOPS'])"
    assert user.run(sys.executable, "-c", call, env={"FI_EFA_IFACE": ""}).stdout == "None False 0\n"


def test_the_hardware_is_read_from_files(user):
    install_torch(user)
    stand_in_root = {
        "sys/class/infiniband/rdmap0/device/device": "0xefa1\n",
        "sys/class/net/ens5/mtu": "9001",
        "sys/module/efa/version": "2.10.0g\n",
        "sys/devices/virtual/dmi/id/product_name": "p5.48xlarge\n",
        "opt/amazon/efa_installed_packages": "# EFA installer version: 1.28.0\n",
        "opt/amazon/ofi-nccl/lib/libnccl-net.so": "",
        "etc/nccl.conf": "FI_EFA_TX_MIN_CREDITS=0\r\n",
    }
    for name, text in stand_in_root.items():
        write(user.folder / "root" / name, text)
    (report,) = make_reports(
        lambda _: survey.run_survey(Executor(user.env), [sys.executable], cwd="/", root=str(user.folder / "root"))
    )
    assert {
        "fabric": "efa",
        "instance": "p5.48xlarge",
        "efa installer": "1.28.0",
        "efa driver": "2.10.0g",
    }.items() <= report.rows().items()
    fixes = {finding.name: finding.fix for finding in report.findings}
    assert fixes["plugin"].endswith("/opt/amazon/ofi-nccl/lib to LD_LIBRARY_PATH")
    assert fixes["no-credits"].endswith("/etc/nccl.conf")
    assert "p5-too-old" in fixes
    assert report.advice.set["NCCL_SOCKET_IFNAME"] == "en"


def test_nodes_shows_only_where_they_differ(user, slurm):
    install_torch(user)
    newer = nccl(user.folder / "newer", 22203)
    script = f'#!/bin/sh\n[ "$SLURMD_NODENAME" = n1 ] || export LD_PRELOAD={newer}\nexec {sys.executable} "$@"\n'
    python = write(user.folder / "python", script, 0o755)
    shown = user.run(
        "salloc", "--quiet", "--nodes=2", HPCTORCH, "doctor", "--nodes=2", "--python", python, env=slurm
    ).stdout
    assert "n1: 2.21.5" in shown
    assert "n2: 2.22.3" in shown
    assert "nccl on n2: torch was built with" in shown
    assert "libfabric" not in shown

    write(python, script.replace(f"export LD_PRELOAD={newer}", "exit 2"), 0o755)
    command = ["salloc", "--quiet", "--nodes=2", HPCTORCH, "doctor", "--nodes=2", "--python", python]
    assert "only n1 answered" in user.run(*command, env=slurm, code=1).stdout


@pytest.mark.parametrize(
    ("lacking", "level"), [("a newer NCCL", "fault"), ("libgone.so", "fault"), ("libcuda.so.1", "not checked")]
)
def test_verify_takes_doctors_faults_for_faults_but_for_an_absent_driver(user, lacking, level):
    install_torch(user, tag="--enable-new-dtags")
    if lacking == "a newer NCCL":
        nccl(user.folder / "site-libs", 21403)
    else:
        plugin(user.folder / "site-libs", library(user.folder / "elsewhere" / lacking, ""))
    executor = Executor({**user.env, "LD_LIBRARY_PATH": str(user.folder / "site-libs")})
    (seen,) = survey.run_survey(executor, [sys.executable], cwd=user.folder)
    has_driver = lacking == "libcuda.so.1" and ctypes.util.find_library("cuda")
    assert [finding.level for finding in loading.find_build_problems(seen)] == ([] if has_driver else [level])


def test_a_library_that_asks_for_an_executable_stack_is_named(user):
    package = install_torch(user, "-Wl,-z,execstack")
    assert re.search(f"executable-stack.*{package}/libtorch_cuda.so", doctor(user)["said"])
    install_torch(user)
    assert "executable-stack" not in doctor(user)["said"]


def test_what_would_stop_a_distributed_run_is_seen_from_inside_a_step(user, slurm):
    install_torch(user)
    limited = write(
        user.folder / "python", f'#!/bin/bash\nulimit -l 64 -u 100 -v 8000000; exec {sys.executable} "$@"\n', 0o755
    )

    def warnings(python, fabric, **env):
        command = [
            "salloc",
            "--nodes=2",
            HPCTORCH,
            "doctor",
            "--json",
            "--nodes=2",
            "--python",
            python,
            "--fabric",
            fabric,
        ]
        found = json.loads(user.run(*command, env={**slurm, **env}).stdout)["findings"]
        return {each["name"] for each in found if each["level"] == "warning"} - {"plugin"}

    # The lab's host name has to resolve to a loopback address.
    expected = {"locked-memory", "process-limit", "address-space-limit", "loopback-address", "slingshot-vni"}
    assert warnings(limited, "slingshot") == expected
    assert warnings(sys.executable, "slingshot", GLOO_SOCKET_IFNAME="lo", SLINGSHOT_VNIS="7") <= {"locked-memory"}
