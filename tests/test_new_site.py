"""Writing a profile from a shell, trying it, recognising its machine, and the shipped centres' plans."""

import json
import os
import pty
import socket
import subprocess

import pytest
import yaml
from support import HPCTORCH, LMOD, ROOT, User, tool, write

from hpctorch.errors import UsageError
from hpctorch.plan.facts import Facts, ResourceLimits, Toolchain
from hpctorch.plan.planner import make_plan
from hpctorch.site.detect import detect_site
from hpctorch.site.load import load_site_profile
from hpctorch.slurm import batch


@pytest.fixture(params=["lmod", "environment-modules"])
def admin(request, tmp_path, slurm):
    """At a site whose CUDA, cuDNN and NCCL are stand-ins: a script and empty headers."""
    home = LMOD if request.param == "lmod" else tool("tmod", "environment-modules")
    user = User(tmp_path, MODULESHOME=str(home), **slurm)
    write(tmp_path / "cuda/bin/nvcc", "#!/bin/sh\necho release 11.8, V11.8.89\n", 0o755)
    for header in ("cuda/include/cuda_runtime.h", "dnn/include/cudnn.h", "nccl $x/include/nccl.h"):
        write(tmp_path / header, "")
    modules = {
        "core/1": "",
        "gcc/12": f"module load core/1\nprepend-path MODULEPATH {tmp_path}/inner",
        "cuda/11.8": f"prepend-path PATH {tmp_path}/cuda/bin\nsetenv EBROOTCUDNN {tmp_path}/dnn\n"
        f"prepend-path LD_LIBRARY_PATH {{{tmp_path}/nccl $x/lib}}",
        "../inner/mpi/4.1": "",
        "../inner/mpi/5.0": "",
    }
    (tmp_path / "modules").mkdir()
    for name, text in modules.items():
        write(tmp_path / "modules" / name, f"#%Module\n{text}\n")
    script = f'. {home}/init/bash; module use {tmp_path}/modules; module load gcc; module load $0; exec "$@"'
    user.in_shell = lambda loaded: ["bash", "-c", script, loaded, HPCTORCH]
    user.site = user.home / ".config/hpctorch/sites/ours.yaml"
    return user


def test_a_profile_is_written_from_the_shell_and_works_in_a_bare_one(admin):
    admin.run(*admin.in_shell("mpi/4.1 cuda"), "site", "new", "ours")
    text = admin.site.read_text()
    written = yaml.safe_load(text)
    assert written["modules"] == {"use": [f"{admin.folder}/modules"], "load": ["gcc/12", "mpi/4.1", "cuda/11.8"]}
    assert written["cuda"] == {
        "home": f"{admin.folder}/cuda",
        "arch": ["8.0"],
        "cudnn": "$EBROOTCUDNN",
        "nccl": f"{admin.folder}/nccl $$x",
    }
    assert written["torch"] == {"version": "2.8.0"}
    assert written["slurm"]["partition"] == "a100"
    assert written["slurm"]["gres"] == "gpu:2"
    assert 'arch: ["8.0"] # guessed' in text
    assert len(text.splitlines()) < 45
    assert "ours.yaml is valid" in admin.hpctorch("site", "validate", "--load").stdout

    assert "already there" in admin.run(*admin.in_shell("mpi/5.0"), "site", "new", "ours", code=2).stderr
    assert admin.site.read_text() == text

    (admin.folder / "inner/mpi/4.1").unlink()
    report = admin.hpctorch("site", "validate", "--load", "ours", "--json", "--set", "slurm.partition=gone", code=1)
    modules, request = json.loads(report.stdout)["findings"]
    assert modules["summary"] == "the module mpi/4.1 could not be loaded; these exist: mpi/5.0"
    assert request["name"] == "slurm"
    assert request["level"] == "fault"


def test_what_was_set_by_hand_beside_the_modules_is_written_as_a_path(admin):
    for name in ("mpicc", "mpicxx"):
        write(admin.folder / "own-mpi" / name, "", 0o755)
    by_hand = {"PATH": f"{admin.folder}/own-mpi/:{admin.env['PATH']}", "CUDA_DIR": f"{admin.folder}/cuda"}
    admin.run(*admin.in_shell("cuda"), "site", "new", "ours", env=by_hand)
    written = yaml.safe_load(admin.site.read_text())
    assert written["compilers"]["cc"] == f"{admin.folder}/own-mpi/mpicc"
    assert written["cuda"]["home"] == f"{admin.folder}/cuda"


def test_the_wrappers_of_a_module_are_written_by_name(admin):
    for name in ("mpicc", "mpicxx"):
        write(admin.folder / "site-mpi" / name, "", 0o755)
    write(admin.folder / "inner/mpi/4.1", f"#%Module\nprepend-path PATH {admin.folder}/site-mpi\n")
    admin.run(*admin.in_shell("mpi/4.1"), "site", "new", "ours")
    assert yaml.safe_load(admin.site.read_text())["compilers"] == {"cc": "mpicc", "cxx": "mpicxx"}


def test_a_library_is_found_although_its_folder_ends_in_a_slash(user):
    write(user.folder / "cuda/bin/nvcc", "#!/bin/sh\necho release 12.4, V12.4.131\n", 0o755)  # a stand-in
    write(user.folder / "cuda/include/cuda_runtime.h", "")
    write(user.folder / "dnn/include/cudnn.h", "")
    for name in ("mpicc", "mpicxx"):
        write(user.folder / "cuda/bin" / name, "", 0o755)
    env = {"PATH": f"{user.folder}/cuda/bin", "LD_LIBRARY_PATH": f"{user.folder}/dnn/lib/"}
    user.hpctorch("site", "new", "a", env=env)
    written = yaml.safe_load((user.home / ".config/hpctorch/sites/a.yaml").read_text())
    assert written["cuda"]["cudnn"] == f"{user.folder}/dnn"


def test_a_partition_without_nodes_is_not_chosen(tmp_path, slurm):
    user = User(tmp_path, **slurm)
    user.run("scontrol", "create", "PartitionName=empty")
    try:
        user.hpctorch("site", "new", "a")
    finally:
        user.run("scontrol", "delete", "PartitionName=empty")
    assert yaml.safe_load((user.home / ".config/hpctorch/sites/a.yaml").read_text())["slurm"]["partition"] == "a100"


def test_on_a_terminal_it_asks(tmp_path, slurm):
    user, (terminal, other_end) = User(tmp_path, **slurm), pty.openpty()
    os.write(terminal, b"dc-gpu\n")
    subprocess.run([HPCTORCH, "site", "new", "a"], env=user.env, stdin=other_end, stderr=other_end, check=True)
    assert "  partition: dc-gpu\n" in (user.home / ".config/hpctorch/sites/a.yaml").read_text()


def test_it_does_without_slurm_and_modules(user):
    for name in ("mpicc", "mpicxx", "mpirun"):
        write(user.folder / "my mpi" / name, "", 0o755)
    user.hpctorch("site", "new", "a", env={"PATH": str(user.folder / "my mpi")})
    site = load_site_profile("a", environ=user.env).site(user.env)
    assert site.slurm is None
    assert site.modules is None
    assert site.compilers.cxx == f"{user.folder}/my mpi/mpicxx"
    assert site.mpi.launcher == f"'{user.folder}/my mpi/mpirun'"
    assert "load a compiler and an MPI" in user.hpctorch("site", "new", "b", env={"PATH": "/none"}, code=1).stderr
    user.hpctorch("site", "new", "../b", code=2)


def test_a_machine_is_recognised_by_the_nearest_profile_and_never_by_a_guess(user):
    said = user.hpctorch("build", code=2).stderr
    assert all(words in said for words in ("no profile recognises this machine", "site new", "--site local"))
    env = {**user.env, "SYSTEMNAME": "jurecadc"}
    assert detect_site(env) == "jureca-dc"
    assert detect_site({**env, "SYSTEMNAME": "juwelsbooster"}) == "juwels-booster"
    assert "build --site jureca-dc" in user.hpctorch("build", "--dry-run", env=env).stdout

    own = user.home / ".config/hpctorch/sites"
    write(
        own / "mine.yaml",
        f"detect: {{hostname: '{socket.gethostname()[0]}*', files: {{{write(own / 'n', 'x1')}: x*}}}}",
    )
    assert detect_site(env) == "mine"
    write(own / "jureca-dc.yaml", "extends: jureca-dc")
    with pytest.raises(UsageError, match="matches the sites jureca-dc, mine"):
        detect_site(env)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("hpctorch ven", {"venv "}),
        ("hpctorch build --site ju", {"jureca-dc", "jureca-dc-2022", "juwels-booster"}),
        ("hpctorch site show fr", {"frontier "}),
        ("hpctorch build --set cuda.a", {"cuda.arch="}),
        ("hpctorch build --site a100 --set inputs.mv", {"inputs.mvapich="}),
    ],
)
def test_bash_completes(user, line, expected):
    script = f'eval "$(hpctorch completion bash)"; COMP_LINE="{line}" COMP_POINT={len(line)}; '
    script += '$(complete -p hpctorch | sed "s/.*-F //") 2>/dev/null; printf "%s\\n" "${COMPREPLY[@]}"'
    path = {"PATH": f"{os.path.dirname(HPCTORCH)}:{user.env['PATH']}"}
    assert set(user.run("bash", "-c", script, env=path).stdout.splitlines()) == expected


@pytest.mark.parametrize("name", [path.stem for path in sorted(ROOT.glob("sbatch/*")) if path.stem != "build_torch"])
def test_a_shipped_profile_leaves_nothing_open_and_slurm_understands_its_script(user, slurm, name):
    """With stand-ins for its inputs, and for the variables that the machine and its modules set."""
    profile = load_site_profile(
        name, [f"inputs.{each}=/{each}" for each in load_site_profile(name, (), {}).missing], {"USER": "u"}
    )
    env = {each: f"/{each.lower()}" for each in profile.variables()}
    site = profile.site(env, env, strict=("paths", "slurm"))
    plan = make_plan(
        site,
        Facts(Toolchain("/bin/cc", "/bin/CC", "/bin/g++", "id", gpu_home="/gpu"), allowance=ResourceLimits(8, 2**36)),
    )
    assert not [value for each in plan.packages.values() for value in each.variables.values() if set("$<") & set(value)]
    assert plan.first.variables[f"USE_{site.gpu.kind.upper()}"] == "1"

    # This Slurm has other partitions and smaller nodes, but it refuses an option or a value that it cannot parse.
    options = {key: value for key, value in batch.make_build_options(site).items() if key not in ("constraint", "qos")}
    script = write(user.folder / "job", batch.render_build_script(options, ["true"]))
    user.run("sbatch", "--test-only", "--partition=a100", "--cpus-per-task=1", "--mem=1G", script, env=slurm)


def test_downloads_go_through_the_proxy(user):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy.settimeout(60)
        torch = {"source": "http://sources.invalid/torch.tar.gz"}
        site = user.profile(proxy=f"http://127.0.0.1:{proxy.getsockname()[1]}", torch=torch)
        process = user.start("build", "--site", site)
        with proxy.accept()[0] as connection:
            assert connection.recv(100).startswith(b"GET http://sources.invalid/torch.tar.gz")
    assert process.wait() == 1
