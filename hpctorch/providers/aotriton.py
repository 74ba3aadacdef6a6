"""Downloads the AOTriton that a ROCm build pins. torch's own build would do that in the job, which has no network."""

import re
import shutil
from pathlib import Path

from hpctorch import data
from hpctorch.errors import BuildError
from hpctorch.plan.identity import fingerprint
from hpctorch.sources import folders
from hpctorch.steps.base import DownloadStep
from hpctorch.system import downloads, files
from hpctorch.workspace.state import AotritonResult

RECIPE = "cmake/External/aotriton.cmake"
PIN = ".ci/docker/aotriton_version.txt"  # before 2.7


class FetchAotriton(DownloadStep):
    stage = "environment"  # it needs CMake
    title = "aotriton"
    advice = (
        "Set rocm.aotriton to an installed AOTriton, or to false to go without flash and memory-efficient attention."
    )

    def fingerprint(self) -> str:
        tree = self.layout.tree("torch")
        return fingerprint(
            self._make_cmake_variables(), files.read_text_or_empty(tree / RECIPE), files.read_text_or_empty(tree / PIN)
        )

    def is_intact(self) -> bool:
        return self.layout.aotriton.is_dir()

    def is_damaged(self) -> bool:
        return not all((self.layout.aotriton / name).exists() for name in self.context.workspace.state.aotriton.files)

    def run(self) -> AotritonResult:
        folder = files.make_empty_folder(self.layout.aotriton)
        for url, digest in self._list_archives():
            unpacked = self.context.tmp / digest
            folders.unpack(self.context.executor, self._download(url, digest), unpacked)
            shutil.copytree(unpacked, folder, symlinks=True, dirs_exist_ok=True)
            files.remove(unpacked)
        names = list(files.walk(folder))
        if not names:
            self.say("these sources pin no finished AOTriton for this ROCm, so the fused attention kernels are off")
        return AotritonResult(names)

    def _make_cmake_variables(self) -> dict[str, str]:
        """Make the variables that the recipe expects of the project around it."""
        assert self.site.gpu
        major, _, minor = self.context.host.toolchain.gpu_release.partition(".")
        return {
            **dict.fromkeys(("HIP_VERSION_MAJOR", "ROCM_VERSION_DEV_MAJOR"), major),
            **dict.fromkeys(("HIP_VERSION_MINOR", "ROCM_VERSION_DEV_MINOR"), minor),
            "PYTORCH_ROCM_ARCH": ";".join(self.site.gpu.arch),
            "CMAKE_HOST_SYSTEM_PROCESSOR": self.site.cpu,
        }

    def _list_archives(self) -> list[tuple[str, str]]:
        """List each URL with its SHA-256. The list is empty if any part would have to be compiled from a clone."""
        tree = self.layout.tree("torch")
        if not (tree / RECIPE).exists():
            return []
        options = [f"-D{name}={value}" for name, value in self._make_cmake_variables().items()]
        command = [f"{self.layout.tools_bin}/cmake", *options, "-P", f"{data.FOLDER}/aotriton.cmake"]
        answer = self.context.executor.with_env(self.site.torch.env).capture(*command, cwd=tree)
        if not answer.ok:
            raise BuildError(f"{RECIPE} does not say which AOTriton it needs:\n{answer.err.strip()}")
        found = re.findall(r"^archive (\S*) (?:SHA256=(\w+))?", answer.err, re.MULTILINE)
        return found if all(url and digest for url, digest in found) else []

    def _download(self, url: str, digest: str) -> Path:
        archive = self.site.paths.cache / "downloads" / digest
        if not (archive.exists() and files.compute_sha256(archive) == digest):
            self.say(f"downloading {url}")
            downloads.download(url, archive, self.context.executor.env)
            if files.compute_sha256(archive) != digest:
                raise BuildError(f"{url} does not have the SHA-256 that {RECIPE} pins")
        return archive
