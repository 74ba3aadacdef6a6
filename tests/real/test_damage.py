"""Random damage to a prebuilt workspace and its cache. A build that is called verified must match its wheels.

CI runs a few rounds. HPCTORCH_TEST_ROUNDS and HPCTORCH_TEST_SEED ask for more, or for others.
"""

import base64
import csv
import hashlib
import os
import random
import shutil
import sys
import time
import zipfile

import pytest
from support import User, edit_in_secret, make_wheel, run

ROUNDS = int(os.environ.get("HPCTORCH_TEST_ROUNDS", "2"))
SEED = os.environ.get("HPCTORCH_TEST_SEED", "20")
SITE_PACKAGES = "env/lib/python3.11/site-packages"


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    """The wheels come from a folder, so that the test knows what was published."""
    user = User(tmp_path_factory.mktemp("damage"))
    user.cache = user.folder / "cache"
    user.wheels = user.folder / "wheels"
    wanted = ["--python-version=3.11", "--only-binary=:all:", "torch==2.13.0", "numpy", "mpi4py==4.1.2"]
    run(sys.executable, "-m", "pip", "download", "--dest", user.wheels, *wanted)
    torch = {"version": "2.13.0", "prebuilt": str(user.wheels)}
    user.site = user.profile(conda={"python": "3.11"}, torch=torch, torchvision=False)
    user.build()
    return user


def list_differences(user):
    """Compare each installed file with the hash in its wheel's own RECORD."""
    differences = []
    for wheel in (*user.wheels.glob("*.whl"), *user.current.glob("wheels/*.whl")):
        if wheel.name.startswith(("mpi4py", "setuptools")):  # the backend carries one, and conda brings the other
            continue
        with zipfile.ZipFile(wheel) as archive:
            record = archive.read("-".join(wheel.name.split("-")[:2]) + ".dist-info/RECORD").decode()
        for name, stated, _ in csv.reader(record.splitlines()):
            path = user.current / SITE_PACKAGES / name
            if stated and ".data/" not in name:
                digest = hashlib.sha256(path.read_bytes()).digest() if path.is_file() else b""
                if stated != f"sha256={base64.urlsafe_b64encode(digest).rstrip(b'=').decode()}":
                    differences.append(name)
    return differences


def damage(user, chance):
    """Delete or edit files, in places that are chosen first so that the small ones get their share."""
    workspace = user.workspace
    places = [workspace / "env", workspace / "wheels", workspace / "extras", workspace / "state", user.current]
    places += [user.current / SITE_PACKAGES / "torch", user.cache / "conda/pkgs", user.cache / "ccache"]
    done = []
    for place in [chance.choice(places[4:6]), *chance.sample(places, 3)]:
        paths = sorted(path for path in place.rglob("*") if path.is_file() and not path.is_symlink())
        for path in chance.sample(paths, min(len(paths), chance.choice([1, 3, 30]))):
            how = chance.choice(["deleted", "edited", "appended to"])
            # A purge deletes hpctorch's own records. One that was edited gets a refusal, which other tests cover.
            is_json = path.suffix == ".json" or path.parent.name == "lock"
            is_record = is_json and workspace in path.parents and "env" not in path.parts
            if how == "deleted" or is_record or not path.stat().st_size:
                path.unlink()
            elif how == "edited":
                edit_in_secret(path)
            else:
                with path.open("ab") as file:
                    file.write(b"\n# more\n")
            done.append(f"{how} {path}")
    return done


@pytest.mark.parametrize("number", range(ROUNDS))
def test_a_build_that_is_called_verified_matches_its_wheels(user, number):
    chance = random.Random(f"{SEED} {number}")
    done = damage(user, chance)
    if number % 2:
        interrupted = user.start("build", "--site", user.site)
        time.sleep(chance.uniform(1, 25))
        interrupted.kill()
        interrupted.wait()
    print("\n".join(done))
    user.build()
    assert list_differences(user) == []
    assert user.status()["concerns"].get(user.current.name) is None


def test_a_wheel_that_was_replaced_with_the_same_time_stamp_is_installed(user):
    (wheel,) = user.wheels.glob("networkx-*.whl")
    saved = shutil.copy2(wheel, user.folder)
    make_wheel(wheel, {"networkx/__init__.py": "# the replacement\n"})
    shutil.copystat(saved, wheel)
    try:
        user.build("--until", "environment")
        assert (user.workspace / SITE_PACKAGES / "networkx/__init__.py").read_text() == "# the replacement\n"
    finally:
        shutil.copy2(saved, wheel)
