"""The lab's profile, on the real sources of PyTorch 2.6.0, up to the start of the compile."""

from support import CACHE, LAB, User, alone, run


def test_real_pytorch_is_configured_with_mpi_and_with_our_cmake_hook(tmp_path):
    with alone("sources"):
        run(LAB / "torch-sources", CACHE / "sources")
    user = User(tmp_path, LAB_SOURCES=str(CACHE / "sources"), LAB_MODULES=str(LAB / "modules"))
    user.site = LAB / "lab.yaml"
    settings = ["torchvision=false", f"paths.cache={user.cache}"]
    said = user.build("--here", "--workspace", user.workspace, "--until", "configure", *settings).stderr
    assert "configured with MPI (/usr/bin/mpicxx), Gloo (on), OpenMP (on), LAPACK (open)" in said
    rules = (user.workspace / "src/torch/build/build.ninja").read_text()
    assert "ProcessGroupMPI.cpp" in rules
    assert "-znoexecstack" in rules
