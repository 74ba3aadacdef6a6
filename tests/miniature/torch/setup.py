import os
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup

if not os.path.exists("build/build.ninja"):
    here = os.getcwd()
    fixed = [f"-DCMAKE_INSTALL_PREFIX={here}/torch", f"-DPython_EXECUTABLE={sys.executable}"]
    early = [f"-D{name}={value}" for name, value in os.environ.items() if name.startswith("CMAKE_")]
    subprocess.check_call(["cmake", "-GNinja", "-S.", "-Bbuild", *early, *fixed])
if "--cmake-only" in sys.argv:
    sys.exit(0)
if "bdist_wheel" in sys.argv:
    own_licence = Path("LICENSE").read_text()
    Path("LICENSE").write_text(f"{own_licence}The bundled licences.\n")
    subprocess.check_call(["cmake", "--build", "build", "--target", "install", "--", "-j", os.environ["MAX_JOBS"]])
    Path("LICENSE").write_text(own_licence)

install_requires = ["typing-extensions"]
setup(
    name="torch",
    version=os.environ["PYTORCH_BUILD_VERSION"],
    packages=["torch"],
    package_data={"torch": ["lib/*.so"]},
    ext_modules=[Extension("torch._stub", ["csrc/stub.c"])],
    install_requires=install_requires,
)
