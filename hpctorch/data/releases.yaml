# What goes with each torch release. Ranges are PEP 440 specifiers on the torch version.
# Sources: RELEASE.md and the build files of pytorch/pytorch; py_torch and py_torchvision in spack/spack-packages.

default: 2.11.0

upstream:
  torch: https://github.com/pytorch/pytorch.git
  torchvision: https://github.com/pytorch/vision.git

# python: oldest, default, newest. torchvision takes torch's patch number unless it is given in full.
# oldest: the oldest version of each tool that builds it.
releases:
  "1.12": {torchvision: "0.13", python: ["3.7", "3.10", "3.10"], oldest: {cuda: "10.2", cmake: "3.13"}}
  "1.13": {torchvision: "0.14", python: ["3.7", "3.10", "3.10"], oldest: {cuda: "10.2", cmake: "3.13"}}
  "2.0": {torchvision: "0.15", triton: "2.0", python: ["3.8", "3.11", "3.11"], oldest: {cuda: "11.0", cmake: "3.18"}}
  "2.1": {torchvision: "0.16", triton: "2.1", python: ["3.8", "3.11", "3.11"], oldest: {cuda: "11.0", cmake: "3.18"}}
  "2.2": {torchvision: "0.17", triton: "2.2", python: ["3.8", "3.11", "3.12"], oldest: {cuda: "11.0", cmake: "3.18", gcc: "9.3"}}
  "2.3": {torchvision: "0.18", triton: "2.3", python: ["3.8", "3.11", "3.12"], oldest: {cuda: "11.0", cmake: "3.18", gcc: "9.3"}}
  "2.4": {torchvision: "0.19", triton: "3.0", python: ["3.8", "3.12", "3.12"], oldest: {cuda: "11.0", cmake: "3.18", gcc: "9.3"}}
  "2.5": {torchvision: "0.20", triton: "3.1", python: ["3.9", "3.12", "3.13"], oldest: {cuda: "11.0", cmake: "3.18", gcc: "9.3"}}
  "2.6": {torchvision: "0.21", triton: "3.2", python: ["3.9", "3.12", "3.13"], oldest: {cuda: "11.0", cmake: "3.18", gcc: "9.3"}}
  "2.7": {torchvision: "0.22", triton: "3.3", python: ["3.9", "3.12", "3.13"], oldest: {cuda: "11.0", cmake: "3.18", gcc: "9.3"}}
  "2.8": {torchvision: "0.23", triton: "3.4", python: ["3.9", "3.12", "3.13"], oldest: {cuda: "11.0", cmake: "3.27", gcc: "9.3"}}
  "2.9": {torchvision: "0.24", triton: "3.5", python: ["3.10", "3.12", "3.14"], oldest: {cuda: "12.0", cmake: "3.27", gcc: "9.3"}}
  "2.10": {torchvision: "0.25", triton: "3.6", python: ["3.10", "3.12", "3.14"], oldest: {cuda: "12.0", cmake: "3.27", gcc: "9.3"}}
  "2.11": {torchvision: "0.26", triton: "3.6", python: ["3.10", "3.12", "3.14"], oldest: {cuda: "12.0", cmake: "3.27", gcc: "9.3"}}
  "2.12": {torchvision: "0.27", triton: "3.7", python: ["3.10", "3.13", "3.14"], oldest: {cuda: "12.1", cmake: "3.27", gcc: "11.3"}}
  "2.13": {torchvision: "0.28", triton: "3.7", python: ["3.10", "3.13", "3.15"], oldest: {cuda: "12.1", cmake: "3.27", gcc: "11.3"}}
  "2.14": {torchvision: "0.29", triton: "3.8", python: ["3.10", "3.13", "3.15"], oldest: {cuda: "12.6", cmake: "3.27", gcc: "11.3"}}
  "2.15": {torchvision: "0.29.2", triton: "3.9", python: ["3.11", "3.13", "3.15"], oldest: {cuda: "12.6", cmake: "3.27", gcc: "11.3"}}
  "2.16": {torchvision: "0.29.2", triton: "3.9", python: ["3.11", "3.13", "3.15"], oldest: {cuda: "12.6", cmake: "3.27", gcc: "11.3"}}

torchvision_exceptions:
  2.0.0: 0.15.1
  2.0.1: 0.15.2

# Only --dry-run goes by this; a build reads the checkout.
scikit_build_core: ">=2.14"

# These hand the environment's variables to CMake only after project(): pytorch/pytorch pull request 177640.
late_forwarding: ">=2.12"

# Breaking one is a fault, unless the row gives another level or the variable `unless` is set. A row with `cpu`
# holds only there, and one with `editable` only for such a build.
limits:
  - {torch: "<2.2", package: setuptools, allowed: "<70", source: "torch/utils/cpp_extension.py of 1.13",
     reason: "its extension builder imports packaging from pkg_resources"}
  - {torch: "<2.10", package: setuptools, allowed: "<80", level: warning, source: "Spack py_torch",
     reason: "setuptools 80 dropped the setup.py commands that it calls"}
  - {torch: "<2.13", package: setuptools, allowed: "<82", source: "https://github.com/pytorch/vision/issues/9380",
     reason: "setuptools 82 has no pkg_resources, which torchvision's setup.py imports"}
  - {torch: "<2.3", package: numpy, allowed: "<2", source: "Spack py_torch",
     reason: "it is written for the C interface of NumPy 1"}
  - {torch: "<2.8", package: cmake, allowed: "<4", unless: CMAKE_POLICY_VERSION_MINIMUM,
     source: "https://github.com/pytorch/pytorch/issues/150149",
     reason: "CMake 4 refuses the minimum versions that its submodules declare"}
  - {torch: "<2.3", package: mkl-devel, allowed: "<2024.1", source: "https://github.com/pytorch/pytorch/issues/123097",
     reason: "MKL 2024.1 no longer has iJIT_NotifyEvent"}
  - {torch: "<2.9", package: mkl-devel, editable: true, allowed: "<2024", level: warning,
     source: "https://github.com/pytorch/pytorch/issues/154477",
     reason: "a later one refuses the gradient of an FFT, and an editable tree does not get hpctorch's fix"}
  - {torch: "<2.9", package: mkl-devel, allowed: "<2025", level: warning, source: ".ci/docker/common/install_mkl.sh of 2.8",
     reason: "its official wheel has MKL 2024"}
  - {torch: "<2", package: cuda, allowed: "<12", source: "RELEASE.md of pytorch/pytorch",
     reason: "it uses interfaces that CUDA 12 removed"}
  - {torch: "<2.9", package: cuda, allowed: "<13", source: "RELEASE.md of pytorch/pytorch",
     reason: "it uses interfaces that CUDA 13 removed"}
  - {torch: "<2.4", package: cuda, allowed: "<12.4", level: warning, source: "Spack py_torch",
     reason: "it is reported not to compile with later ones"}
  - {torch: "<2.3", package: cudnn, allowed: "<9", source: "Spack py_torch",
     reason: "it uses interfaces that cuDNN 9 removed"}
  - {torch: ">=2.13", package: nccl, allowed: ">=2.23", source: "torch/csrc/distributed/c10d/NCCLUtils.hpp of 2.13",
     reason: "its sources refuse an older one"}
  - {torch: "<2", package: gcc, allowed: "<12", level: warning, source: "Spack py_torch",
     reason: "its Gloo and FBGEMM need patches for GCC 12"}
  - {torch: ">=2.8,<2.11", package: gcc, cpu: aarch64, allowed: "!=14.1.*,!=14.2.*,!=14.3.*", level: warning,
     source: "https://github.com/pytorch/pytorch/issues/172630",
     reason: "those crash on its SVE code, unless your site has patched them"}
