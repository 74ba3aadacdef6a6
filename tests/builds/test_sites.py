"""The shipped sites build the miniature, without CUDA, under stand-in modules of their names."""

import pytest
from support import HPCTORCH, ROOT, User, mapped, miniature, other_open_mpi, run, wait_for, write

from hpctorch.site.load import load_site_profile
from hpctorch.system import elf

# GCC 12 needs a newer libstdc++ than this. Newer builds of the others would bring one.
OLD_RUNTIME = ["conda.python=3.10.4", "conda.packages=[libstdcxx-ng=11.2.0, numpy=1.22.3, lerc<4]"]
PROOF = "print(__import__('torch')._C.library.ask_site())"


@pytest.fixture
def user(tmp_path, slurm):
    user = User(tmp_path, MODULEPATH=str(tmp_path / "modules"), **slurm)
    library = tmp_path / "sitelib"
    write(library / "lib/cmake/SiteLib/SiteLibConfig.cmake", f"set(SiteLib_LIBRARY {library}/lib/libsite.so)\n")
    run(
        "gcc",
        "-shared",
        "-fPIC",
        "-xc",
        "-",
        "-o",
        library / "lib/libsite.so",
        input="int site_answer() { return 42; }",
    )
    user.library_module = f"prepend-path CMAKE_PREFIX_PATH {library}"
    return user


def stand_in_modules(user, site, contents):
    for name in load_site_profile(site, environ={}).tree["modules"]["load"]:
        write(user.folder / "modules" / name, f"#%Module\n{contents.get(name.partition('/')[0], '')}\n")


def sets(user, *settings):
    usual = ["cuda=null", "blas=OpenBLAS", "torch.env.USE_SITELIB=1", f"paths.cache={user.cache}", *OLD_RUNTIME]
    return [word for setting in (*usual, *settings) for word in ("--set", setting)]


def assert_it_runs_on_the_sites_own(user, said):
    assert "libstdc++.so.6.0.29 lacks GLIBCXX_3.4.30" in said
    assert elf.find_newest_version(
        elf.read_defined_versions(user.current / "env/lib/libstdc++.so.6.0.29"), "GLIBCXX"
    ) == (3, 4, 29)
    assert user.python(mapped("libstdc++")).startswith(str(user.current))
    assert user.python(mapped("libmpi.so")).startswith(str(other_open_mpi()))
    assert user.python(PROOF) == "42"


def test_jureca_dc(user):
    wrappers = "setenv OMPI_CC gcc\nsetenv OMPI_CXX g++\nsetenv SLURM_MPI_TYPE pmix"
    mpi = f"prepend-path PATH {other_open_mpi()}/bin\n{wrappers}"
    stand_in_modules(user, "jureca-dc", {"OpenMPI": mpi, "NCCL": user.library_module})
    user.env["PROJECT_abc"] = str(user.folder / "project")
    user.workspace = user.folder / "project" / user.env["USER"] / "hpctorch-jureca-dc"
    miniature(user.folder, "2.11.0", "0.26.0", front_end="scikit-build-core")
    sources = [f"torch.source=file://{user.folder}/torch", f"torchvision.source=file://{user.folder}/vision"]

    said = user.hpctorch("build", "--site", "jureca-dc", *sets(user, "inputs.account=abc", *sources)).stderr
    assert_it_runs_on_the_sites_own(user, said)
    assert "not checked gpu-mpi" in said
    assert user.python("import os; print(os.environ['NCCL_SOCKET_IFNAME'])") == "ib0"


def test_build_torch_sbatch_builds_a100(user):
    stand_in_modules(user, "a100", {"gcc": user.library_module})
    write(user.folder / "my mpi/setup.sh", f"export PATH={other_open_mpi()}/bin:$PATH OMPI_CC=gcc OMPI_CXX=g++\n")
    write(user.folder / "cudnn/setup.sh", "export CPATH=$PWD/include:$CPATH\n")
    miniature(user.folder, "1.13.1", "0.14.1")
    user.workspace = user.folder / "hpctorch-a100"
    inputs = [f"inputs.mvapich={user.folder}/my mpi", "inputs.cudnn=./cudnn", f"inputs.fork=file://{user.folder}/torch"]
    arguments = sets(user, *inputs, f"torchvision.source=file://{user.folder}/vision")

    wrapper = ROOT / "sbatch/build_torch.sbatch"
    job = user.run("sbatch", "--parsable", "-A", "abc", wrapper, *arguments, env={"HPCTORCH": HPCTORCH}).stdout.strip()
    wait_for(lambda: not user.run("squeue", "--noheader", f"--jobs={job}").stdout, 400)
    said = (user.folder / f"slurm-{job}.out").read_text()
    assert "is verified and current" in said
    assert_it_runs_on_the_sites_own(user, said)
    assert user.current.name.startswith("1.13.1-")
