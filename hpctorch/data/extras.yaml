# Extras that hpctorch knows more of than their sources say. In `env`, {name} is filled in from the build.
# `alone` runs in verify, and `on_ranks` on two ranks once torch has started MPI. Both run in a folder that all ranks see.
#   after: the extras that it is compiled against, which must come before it in the profile.
#   libraries: rows of io-libraries.yaml. The row hdf5 gives {hdf5_include}, {hdf5_lib} and {hdf5_root}.
#   workarounds: flags that are added to CPPFLAGS for some versions of one of those libraries.
#   local_version: setuptools adds +mpi to its version, so that pip and uv cannot take the index's release for it.
#   starts_mpi: importing its `module` does so. Some MPIs allow that only under a launcher, so verify never imports it alone.
# A comment in the first line of `on_ranks` becomes the check's summary.

mpi4py:
  requires: [cython]  # its backend asks for it only when run: conf/builder.py of mpi4py 4.0
  env: {MPICC: "{cc}"}
  on_ranks: |
    from mpi4py import MPI
    total = MPI.COMM_WORLD.allreduce(MPI.COMM_WORLD.rank + 1)
    assert total == 3, f"the sum over two ranks is {total}"

# Source: setup_configure.py of h5py 3.16.
h5py:
  after: [mpi4py]
  libraries: [hdf5]
  env:
    HDF5_MPI: "ON"
    HDF5_INCLUDEDIR: "{hdf5_include}"
    HDF5_LIBDIR: "{hdf5_lib}"
    # It refuses either of these beside the two folders, and would look only in lib under HDF5_DIR.
    HDF5_DIR: ""
    HDF5_PKGCONFIG_NAME: ""
    HDF5_VERSION: ""  # a module's would be believed, or refused for its form
  local_version: true
  on_ranks: |
    # one file, written by two ranks
    import h5py
    from mpi4py import MPI
    world = MPI.COMM_WORLD
    with h5py.File("ranks.h5", "w", driver="mpio", comm=world) as file:
        ranks = file.create_dataset("ranks", (2,), dtype="int32")
        with ranks.collective:
            ranks[world.rank : world.rank + 1] = [world.rank + 1]
    with h5py.File("ranks.h5", "r", driver="mpio", comm=world) as file:
        found = file["ranks"][:].tolist()
    assert found == [1, 2], f"two ranks wrote 1 and 2 into one file, and it holds {found}"

# Source: setup.py of netCDF4 1.7.6. It asks the nc-config under NETCDF4_DIR if there is one, and else takes the folders.
netcdf4:
  after: [mpi4py]
  libraries: [hdf5, netcdf]
  workarounds:
    # This release declares these filters' functions without the macros, so include/netcdf-compat.h declares them again.
    - {library: netcdf, versions: "==4.9.0", cppflags: -DNC_HAS_BZ2=0 -DNC_HAS_BLOSC=0}
    # That header also expects these two from 4.9.0 on, but they came with 4.9.1. The import calls the first.
    - {library: netcdf, versions: "==4.9.0", cppflags: "-Dnc_rc_set(key,value)=0 -Dnc_rc_get(key)=0"}
  env:
    HDF5_INCDIR: "{hdf5_include}"
    HDF5_LIBDIR: "{hdf5_lib}"
    NETCDF4_DIR: "{netcdf_root}"
    NETCDF4_INCDIR: "{netcdf_include}"
    NETCDF4_LIBDIR: "{netcdf_lib}"
  local_version: true
  module: netCDF4
  starts_mpi: true
  on_ranks: |
    # one file, written by two ranks
    import netCDF4
    from mpi4py import MPI
    world = MPI.COMM_WORLD
    with netCDF4.Dataset("ranks.nc", "w", parallel=True, comm=world) as file:
        file.createDimension("rank", 2)
        ranks = file.createVariable("ranks", "i4", ("rank",))
        ranks.set_collective(True)
        ranks[world.rank] = world.rank + 1
    with netCDF4.Dataset("ranks.nc", parallel=True, comm=world) as file:
        found = file["ranks"][:].tolist()
    assert found == [1, 2], f"two ranks wrote 1 and 2 into one file, and it holds {found}"

# PyPI has no source of it. Sources: tools/setup_helpers/extension.py and the installation guide of pytorch/audio.
torchaudio:
  source: https://github.com/pytorch/audio.git
  # It takes torch's version, but for these.
  versions: {1.12.0: 0.12.0, 1.12.1: 0.12.1, 1.13.0: 0.13.0, 1.13.1: 0.13.1, 2.0.0: 2.0.1, 2.0.1: 2.0.2}
  last: 2.11.0  # any later torch takes this one
  env:
    BUILD_VERSION: "{version}"
    PYTORCH_VERSION: "{torch}"
    USE_CUDA: "{cuda}"
    USE_ROCM: "{rocm}"
    # Each would download during the compile.
    BUILD_SOX: "0"
    USE_FFMPEG: "0"
  module: torchaudio
  alone: |
    import torch, torchaudio
    filtered = torchaudio.functional.lfilter(torch.tensor([0.5, 0.0]), torch.tensor([1.0, -0.5]), torch.tensor([1.0, 0.0]))
    assert filtered.tolist() == [0.5, 0.25], f"lfilter gave {filtered.tolist()}"

# Source: setup.py of flash-attn 2.8.3.
flash-attn:
  requires: [packaging, psutil]  # named only in setup_requires
  env:
    FLASH_ATTENTION_FORCE_BUILD: "TRUE"  # or it downloads a wheel that was made for another torch
    FLASH_ATTN_CUDA_ARCHS: "{cuda_generations}"  # it knows 80, 90, 100 and 120, and ignores TORCH_CUDA_ARCH_LIST
    GPU_ARCHS: "{arch}"  # for ROCm
  module: flash_attn

# PyPI's apex is an unrelated package. Source: setup.py of NVIDIA/apex.
apex:
  source: https://github.com/NVIDIA/apex.git
  env: {APEX_CPP_EXT: "1", APEX_CUDA_EXT: "{cuda}"}
  module: apex

# It compiles nothing ahead unless it is told to. These GPU operators need no further library. Its CPU operators use
# -march=native, so they are left for it to compile on the node that needs them. Source: its op_builder/.
deepspeed:
  requires: [packaging, psutil, py-cpuinfo, pydantic]  # its setup.py reads these from a file
  env:
    DS_ACCELERATOR: "{device}"  # or it goes by the node that compiles
    DS_BUILD_FUSED_ADAM: "{gpu}"
    DS_BUILD_FUSED_LAMB: "{gpu}"
    DS_BUILD_FUSED_LION: "{gpu}"
  module: deepspeed
