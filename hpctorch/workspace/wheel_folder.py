"""wheels/<package>-<fingerprint>: where every way of getting a wheel ends, and where installing starts."""

from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from hpctorch.plan.package_plan import PackagePlan
from hpctorch.system import files

COMPLETE = "complete"  # holds the wheel's name
EDITABLE = "editable"  # holds what must stay the same for its wheel to be refreshed in place of made again
SHA256 = "sha256"
LACKS = "lacks"  # a line for each feature that the official wheel has and this one does not
STORABLE = "storable"  # it was compiled here, from exactly the sources that its key names


def find_wheel(package: PackagePlan) -> Path:
    return next(package.wheel_folder.glob("*.whl"))


def has_wheel(package: PackagePlan) -> bool:
    """Tell whether a package's wheel is complete.

    The folder is named by the fingerprint, so a wheel also serves a return to earlier settings.
    """
    wheel_name = files.read_text_or_empty(package.wheel_folder / COMPLETE)
    return (package.wheel_folder / wheel_name).is_file()


def is_wheel_unchanged(package: PackagePlan) -> bool:
    """Tell whether the wheel is still as it was made. Return True if its folder records no hash."""
    recorded = package.wheel_folder / SHA256
    return not recorded.exists() or files.read_text_or_empty(recorded) == files.compute_sha256(find_wheel(package))


def read_lacks(package: PackagePlan) -> list[str]:
    """List the features that the official wheel has and this package's wheel does not."""
    return files.read_text_or_empty(package.wheel_folder / LACKS).splitlines()


def mark_complete(package: PackagePlan, lacks: Sequence[str] = ()) -> None:
    """Record what a finished wheel lacks and what its hash is, and mark its folder as complete."""
    files.write_text(package.wheel_folder / LACKS, "\n".join(lacks))
    files.write_text(package.wheel_folder / SHA256, files.compute_sha256(find_wheel(package)))
    files.write_text(package.wheel_folder / COMPLETE, find_wheel(package).name)


def read_wheel_versions(folder: Path) -> dict[str, str]:
    """Map the name of each package that has a wheel in a folder to its version."""
    versions = {}
    for wheel in sorted(folder.glob("*.whl")):
        name, version = wheel.name.split("-")[:2]
        versions[str(canonicalize_name(name))] = version
    return versions
