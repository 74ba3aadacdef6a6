import os

import torch
from setuptools import Extension, setup

assert torch.__version__ == os.environ["PYTORCH_VERSION"]
image = Extension(
    "torchvision.image",
    ["csrc/jpeg.cpp"],
    include_dirs=[os.environ["TORCHVISION_INCLUDE"]],
    library_dirs=[os.environ["TORCHVISION_LIBRARY"]],
    libraries=["jpeg"],
)
setup(
    name="torchvision",
    version=os.environ["BUILD_VERSION"],
    packages=["torchvision"],
    ext_modules=[image] if os.environ.get("TORCHVISION_USE_JPEG", "1") == "1" else [],
    install_requires=[f"torch=={torch.__version__}"],
)
