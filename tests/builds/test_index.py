"""Downloads behind a centre's mirror, against plain `pip install`. Tiny wheels stand in for the official ones."""

import os
import sys
import sysconfig
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest
from lab_index import Index, make_certificate, serve
from support import SYSTEM_PATH, make_wheel, run, write

from hpctorch import data
from hpctorch.envs.pip import Pip
from hpctorch.errors import BuildError
from hpctorch.plan.facts import Toolchain
from hpctorch.providers.official_wheels import OfficialWheels
from hpctorch.site.load import load_site_profile
from hpctorch.system.executor import Executor, Log

PYTHON = "{}.{}".format(*sys.version_info)
TAGS = f"py3-none-manylinux_2_17_{os.uname().machine}"
CPU_WHEEL = f"torch-2.10.0+cpu-{TAGS}.whl"


def add_torch(folder, variant, requirements=("sympy",), note=""):
    version = f"2.10.0+{variant}".rstrip("+")
    stated = f"__version__ = '{version}'\ngit_version = 'abc'\n{note}"
    return make_wheel(folder / f"torch-{version}-{TAGS}.whl", {"torch/version.py": stated}, requirements)


def add_package(folder, name, version="1", text=""):
    return make_wheel(folder / f"{name}-{version}-py3-none-any.whl", {f"{name}.py": text})


class Site:
    """A mirror, a stand-in for PyTorch's index, and a user's settings for pip."""

    def __init__(self, folder, servers):
        self.folder = folder
        self.servers = servers
        self.mirror = servers.enter_context(serve(Index(folder / "mirror")))
        self.pytorch = servers.enter_context(serve(Index(folder / "pytorch")))
        self.said = []
        self.env = {"PATH": SYSTEM_PATH, "HOME": str(folder), "PIP_RETRIES": "0", "PIP_INDEX_URL": self.mirror.url}
        # A file that is named here hides the user's, and overrides the machine's.
        self.configure("")
        for name in ("numpy", "sympy"):
            add_package(self.mirror.folder, name)

    def configure(self, text):
        own = "[global]\nextra-index-url = file:///nowhere\nfind-links = file:///nowhere\n"
        self.env["PIP_CONFIG_FILE"] = str(write(self.folder / "apps/pip.conf", own + text))

    def make_pip(self, name="env"):
        prefix = self.folder / name
        run(sys.executable, "-m", "venv", "--clear", "--without-pip", prefix)
        for package in ("pip", "setuptools"):
            (prefix / f"lib/python{PYTHON}/site-packages/{package}").symlink_to(
                Path(sysconfig.get_path("purelib"), package)
            )
        return Pip(Executor(self.env, Log(self.folder / "log")), str(prefix), self.folder / "cache", self.said.append)

    def install(self, *settings, toolkit=""):
        settings = ["torch.prebuilt=true", "torch.version=2.10.0", "torchvision=false", *settings]
        site = load_site_profile("local", settings, {}).site({}, {})
        host = SimpleNamespace(site=site, toolchain=replace(Toolchain("cc", "c++"), gpu_release=toolkit))
        return OfficialWheels(host, self.make_pip(), PYTHON).install()

    def does_pip_work(self):
        python = f"{self.make_pip('plain').prefix}/bin/python"
        command = [python, "-m", "pip", "install", "--no-input", "--no-cache-dir", "torch==2.10.0"]
        return run(*command, env=self.env, code=None).returncode == 0

    def read(self, name):
        return (self.folder / f"env/lib/python{PYTHON}/site-packages" / name).read_text()


@pytest.fixture
def site(tmp_path, monkeypatch):
    with ExitStack() as servers:
        site = Site(tmp_path, servers)
        table = msgspec.structs.replace(data.prebuilt(), index=site.pytorch.url)
        monkeypatch.setattr(data, "prebuilt", lambda: table)
        yield site


def use_json_pages(site):
    site.mirror.has_json_pages = True


def use_a_redirect(site):
    site.env["PIP_INDEX_URL"] += "/moved"


def use_a_password(site, password="hunter2"):
    site.mirror.password = "me:hunter2"
    site.env["PIP_INDEX_URL"] = site.mirror.url.replace("://", f"://me:{password}@")


def use_a_proxy(site):
    site.env["PIP_INDEX_URL"] = "http://mirror.invalid"
    site.configure(f"proxy = {site.mirror.url}\ntrusted-host = mirror.invalid\n")


def use_the_install_section(site):
    del site.env["PIP_INDEX_URL"]
    site.configure(f"index-url = {site.mirror.url}/empty\n[install]\nindex-url = {site.mirror.url}\n")


def use_tls(site, is_trusted=True):
    certificate = make_certificate(site.folder)
    site.env["PIP_INDEX_URL"] = site.servers.enter_context(serve(site.mirror, certificate)).url
    site.configure(f"cert = {certificate if is_trusted else '/etc/ssl/certs/ca-certificates.crt'}\n")


def use_a_certificate_bundle(site):
    use_tls(site, is_trusted=False)
    site.env["REQUESTS_CA_BUNDLE"] = str(site.folder / "lab.pem")


def serve_other_bytes(site):
    site.mirror.has_json_pages = True
    site.mirror.false_hashes.add(CPU_WHEEL)


@pytest.mark.parametrize(
    "arrange",
    [use_json_pages, use_a_redirect, use_a_password, use_a_proxy, use_the_install_section, use_tls],
)
def test_where_pip_works_the_same_wheel_is_taken(site, arrange):
    add_torch(site.mirror.folder, "cpu")
    arrange(site)
    assert site.does_pip_work()
    official = site.install()
    assert official.version == "2.10.0+cpu"
    assert set(official.wheels) == {"torch", "sympy", "numpy"}
    assert site.pytorch.requests == []


def test_a_certificate_bundle_from_the_environment_counts_as_it_does_for_pip(site):
    add_torch(site.mirror.folder, "cpu")
    use_a_certificate_bundle(site)
    assert site.does_pip_work()
    assert site.install().version == "2.10.0+cpu"


@pytest.mark.parametrize(
    ("arrange", "cause"),
    [
        (lambda site: use_a_password(site, "wrong-word"), "401"),
        (lambda site: use_tls(site, is_trusted=False), "certificate"),
        (serve_other_bytes, "DO NOT MATCH THE HASHES"),
    ],
)
def test_where_pip_fails_the_cause_is_named_and_no_other_wheel_is_taken(site, arrange, cause):
    add_torch(site.mirror.folder, "cpu")
    add_torch(site.pytorch.folder / "cu128", "cu128")
    arrange(site)
    assert not site.does_pip_work()
    with pytest.raises(BuildError) as raised:
        site.install()
    assert cause in str(raised.value) + getattr(raised.value, "output", "")
    assert "wrong-word" not in str(raised.value)
    assert site.pytorch.requests == []


def test_a_yanked_wheel_is_taken_with_a_warning_as_pip_takes_it(site):
    site.mirror.yanked.add(add_torch(site.mirror.folder, "cpu").name)
    assert site.does_pip_work()
    site.install()
    assert "warning: torch 2.10.0+cpu has been yanked" in "\n".join(site.said)


def test_a_wheel_that_was_changed_in_pips_cache_is_downloaded_again(site):
    add_torch(site.mirror.folder, "cpu", note="# original")
    site.configure("trusted-host = 127.0.0.1\n")
    site.install()
    bodies = [path for path in (site.folder / "cache").rglob("*.body") if b"# original" in path.read_bytes()]
    assert bodies
    bodies[0].write_bytes(bodies[0].read_bytes().replace(b"# original", b"# modified"))
    site.install()
    assert "# original" in site.read("torch/version.py")


def test_no_token_or_password_reaches_the_environment_the_manifest_or_a_command_line(site):
    add_torch(site.mirror.folder, "cpu")
    site.mirror.token = "/s3cr3tT0ken"
    site.mirror.password = "me:hunter2"
    url = site.mirror.url.replace("://", "://me:hunter2@") + site.mirror.token
    site.env.update(PIP_INDEX_URL=url, PIP_FIND_LINKS=f"{url}/torch/")
    official = site.install(f"torch.prebuilt={url}")
    installed = [path.read_text() for path in (site.folder / "env").rglob("*.dist-info/*") if path.is_file()]
    commands = [line for line in (site.folder / "log").read_text().splitlines() if line.startswith("$ ")]
    for text in (repr(official), *installed, *commands):
        assert "s3cr3tT0ken" not in text
        assert "me:" + "hunter2" not in text
    assert not any("://127" in line or "@127" in line for line in commands)


def test_only_torch_comes_from_pytorchs_index_and_its_requirements_from_the_mirror(site):
    add_torch(site.mirror.folder, "")
    add_torch(site.pytorch.folder / "cpu", "cpu")
    add_package(site.pytorch.folder / "cpu", "sympy", "2")
    official = site.install()
    assert official.version == "2.10.0+cpu"
    assert official.wheels["sympy"].version == "1"
    assert not any("sympy" in path for path in site.pytorch.requests)


def test_a_cpu_site_that_cannot_reach_pytorchs_index_takes_the_cuda_wheel_and_says_why(site):
    add_torch(site.mirror.folder, "")
    site.pytorch.token = "/blocked"
    assert site.install().version == "2.10.0"
    assert "could not be asked: 403" in "\n".join(site.said)


def test_rocms_wheels_get_their_source_release_from_the_variants_index(site):
    folder = site.pytorch.folder / "rocm7.14"
    add_torch(folder, "rocm7.14", ["sympy", "rocm[libraries]"])
    add_package(folder, "rocm_sdk")
    extras = "{'libraries': ['rocm-sdk']}"
    setup = f"from setuptools import setup; setup(name='rocm', version='7.14', extras_require={extras})"
    write(site.folder / "rocm-7.14/setup.py", setup)
    run("tar", "-czf", folder / "rocm-7.14.tar.gz", "rocm-7.14", cwd=site.folder)
    # The stand-in for a conda environment needs the whole of setuptools for this.
    site.env["PYTHONPATH"] = sysconfig.get_path("purelib")
    official = site.install("rocm.arch=gfx90a", toolkit="7.14")
    assert {"torch", "rocm", "rocm-sdk"} <= set(official.wheels)


def test_a_torchvision_whose_name_lacks_the_variant_is_taken_from_the_variants_folder(site):
    for variant in ("cpu", "cu128", "cu130"):
        add_torch(site.pytorch.folder / variant, variant)
        path = site.pytorch.folder / variant / f"torchvision-0.25.0-{TAGS}.whl"
        make_wheel(path, {"torchvision.py": variant}, ["torch==2.10.0"])
    site.install("torchvision=true", "cuda.arch=9.0", toolkit="12.8")
    assert site.read("torchvision.py") == "cu128"


def test_without_a_toolkit_the_driver_decides_the_variant(site):
    """A script stands in for nvidia-smi."""
    for variant in ("cu126", "cu130"):
        add_torch(site.pytorch.folder / variant, variant)
    write(site.folder / "bin/nvidia-smi", "#!/bin/sh\necho 'CUDA Version                : 12.7'\n", 0o755)
    site.env["PATH"] += f":{site.folder}/bin"
    assert site.install("cuda.arch=8.0").version == "2.10.0+cu126"


def test_a_folder_of_wheels_needs_no_index(site):
    add_torch(site.mirror.folder, "cpu")
    assert site.install(f"torch.prebuilt={site.mirror.folder}").version == "2.10.0+cpu"
    assert site.mirror.requests == []


def test_the_sites_constraints_hold_beside_ours(site):
    add_package(site.mirror.folder, "sympy", "2")
    site.configure(f"constraint = {write(site.folder / 'limits.txt', 'sympy<2')}\n")
    pip = site.make_pip().with_stub_distributions(site.folder / "stubs", {"torch": "2.10.0"})
    assert [item["metadata"]["version"] for item in pip.install(["sympy"])] == ["1"]


def test_a_source_release_is_checked_and_unpacked_but_not_run(site):
    write(site.folder / "ops-1/setup.py", f"open('{site.folder}/has-run', 'w')")
    run("tar", "-czf", site.mirror.folder / "ops-1.tar.gz", "ops-1", cwd=site.folder)
    pip = site.make_pip()
    pip.download_source("ops", site.folder / "got")
    assert os.listdir(site.folder / "got") == ["setup.py"]
    assert not (site.folder / "has-run").exists()
    with pytest.raises(BuildError, match="no source release of ops==2"):
        pip.download_source("ops==2", site.folder / "got")
    site.mirror.false_hashes.add("ops-1.tar.gz")
    with pytest.raises(BuildError, match="DO NOT MATCH THE HASHES"):
        pip.download_source("ops", site.folder / "got")
