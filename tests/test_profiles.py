import json
import random
import string

import jsonschema
import pytest
import yaml
from support import LAB, ROOT, write

from hpctorch.errors import UsageError
from hpctorch.site.expand import escape, expand, substitute
from hpctorch.site.load import load_site_profile
from hpctorch.site.schema import SCHEMA
from hpctorch.site.settings import Cuda, Torch

SHIPPED = sorted(ROOT.glob("sites/*.yaml"))
PLAIN = "conda:\n  python: 3.10\nslurm:\n  time: 2:00:00\ntorch:\n  env:\n    USE_X: OFF\n    MASK: 010\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, *settings, environ=None):
        path = tmp_path / "site.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_site_profile(str(path), settings, environ or {})

    return read


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN.encode(),
        PLAIN.encode("utf-8-sig"),
        PLAIN.replace("\n", "\r\n").encode(),
        PLAIN.replace("\n", "\r\n").encode("utf-16"),
        f"---\n{PLAIN}...\n".encode(),
        PLAIN.replace("\n", "  \n\n").encode(),
    ],
)
def test_a_scalar_is_the_text_that_was_typed(read, saved):
    site = read(saved).site({})
    assert site.conda.python == "3.10"
    assert site.slurm["time"] == "2:00:00"
    assert site.torch.env == {"USE_X": "OFF", "MASK": "010"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("description: x\nmoduls:\n  load: [A]\n", r"site.yaml:2: moduls: unknown key; did you mean 'modules'"),
        ("modules:\n  purge: true\n  lod: [A]\n", r"site.yaml:3: modules.lod: .*did you mean 'load'"),
        ("modules:\nload: [A]\n", r":2: load: .*did you mean 'modules.load'"),
        ("slurm:\n  partiton: a\n", r":2: slurm.partiton: .*did you mean 'partition'"),
        ("slurm:\n  cpus_per_task: 2\n", r"did you mean 'cpus-per-task'"),
        ("slurm:\n  time: two hours\n", r":2: slurm.time: .*'2:00:00'"),
        ("slurm:\n  account:\n", r":2: slurm.account: is empty"),
        ("cuda:\n  home: /x\n", r":1: cuda: 'arch' is required"),
        ("cuda: {arch: [sm_80]}\n", r"cuda.arch.0: .*like '8.0'"),
        ("cuda: {arch: 8.0}\nrocm: {arch: gfx90a}\n", r":2: rocm: .*not both"),
        ("mpi:\n  gpu_aware: maybe\n", r":2: mpi.gpu_aware: must be true or false"),
        ("mpi:\n  launcher: mpirun \u2013oversubscribe\n", r"U\+2013"),
        ("modules:\n\xa0\xa0load: [A]\n", r":2: .*no-break space"),
        ("modules:\n  load:\xa0[A]\n", r":2: .*no-break space"),
        ("modules: \xa0\n  load: [A]\n", r":1: .*no-break space"),
        ("mpi: {}\nmodules\xa0:\n  load: [A]\n", r":2: .*no-break space"),
        ("slurm:\n  time: 1:00\xa0\n".encode("utf-16"), r":2: slurm.time: .*no-break space"),
        ("modules:\n  load:\n    - A\n    - B C\n", r":4: modules.load.1"),
        ("blas: openblas\n", r"did you mean 'OpenBLAS'"),
        ("conda: {in_place: true}\n", r"needs conda.env"),
        ("torch:\n  env:\n    A-B: 1\n", r":3: torch.env.A-B: not a valid name"),
        ("torch: {env: {USE_MPI: OFF}}\n", r"must stay on"),
        ("torch: {env: {MAX_JOBS: many}}\n", r"number of jobs"),
        ("torch: {ref: --upload-pack=x}\n", r"torch.ref"),
        ("slurm:\n  comment: |\n    a\n    b\n", r":2: slurm.comment: contains a newline"),
        ("torch: {}\nconda: {}\ntorch: {}\n", r":3: duplicate key 'torch', first at .*:1"),
        ("modules:\n\tload: [A]\n", r":2: .*tabs"),
        ("extends: site.yaml\n", r":1: extends: a loop"),
        ("extends: jureca\n", r":1: extends: .*did you mean 'jureca-dc'"),
        ("- a\n", r"a map"),
        ("# nothing\n", r"empty"),
        ("description: a\n---\ndescription: b\n", r"second document"),
        ("description: caf\xe9\n".encode("latin-1"), r"UTF-8"),
        pytest.param("#" * 1_000_001, r"1 MB", id="large"),
        pytest.param("a: " + "[" * 5000, r"nested", id="deep"),
        pytest.param(
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30)),
            r"aliases",
            id="bomb",
        ),
        pytest.param(
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} {'[' * 15}*a{n}{']' * 15}\n" for n in range(30)),
            r"nested more than",
            id="deep aliases",
        ),
        pytest.param(
            "inputs:\n  a0: {default: ten-letter}\n"
            + "".join(f"  a{n + 1}: {{default: '{f'${{a{n}}}' * 10}'}}\n" for n in range(10)),
            r"1 MB",
            id="swelling inputs",
        ),
        ("a: &a [*a]\n", r"anchor"),
    ],
)
def test_a_wrong_profile_is_named_with_its_line(read, text, message):
    with pytest.raises(UsageError, match=message):
        read(text)


def test_every_problem_is_reported_and_the_exit_code_is_2(user):
    path = write(user.folder / "bad.yaml", "moduls: {}\nconda:\n  pyton: 3.11\n")
    result = user.hpctorch("site", "validate", path, code=2)
    assert "bad.yaml:1: moduls" in result.stderr
    assert "bad.yaml:3: conda.pyton" in result.stderr
    assert "Traceback" not in result.stderr


def test_maps_merge_lists_replace_and_null_removes(read, tmp_path):
    parent = "modules: {load: [A, B], purge: no}\nslurm: {qos: q, mem: 1G}\ntorch: {patches: fix.patch}\n"
    write(tmp_path / "shared/parent.yaml", parent)
    child = "extends: shared/parent.yaml\nmodules: {load: [C]}\nslurm: {qos: null}\n"
    settings = [
        "modules.load+=D",
        "torch.patches+=mine.patch",
        "slurm.mem=2G",
        "cuda.home=null",
        "conda.packages=[a, b<2]",
    ]
    site = read(child, *settings).site({})
    assert site.modules.load == ["C", "D"]
    assert not site.modules.purge
    assert site.slurm == {"mem": "2G"}
    assert site.gpu is None
    assert site.torch.patches == [f"{tmp_path}/shared/fix.patch", f"{tmp_path}/mine.patch"]
    assert site.conda.packages == ["a", "b<2"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("slurm.partiton=a", "did you mean 'partition'"),
        ("torch.verison=null", "did you mean 'version'"),
        ("inputs.acount=a", "did you mean 'account'"),
        ("slurm", "KEY=VALUE"),
        ("mpi.launcher+=x", "only a list"),
    ],
)
def test_a_wrong_setting_is_refused(setting, message):
    with pytest.raises(UsageError, match=message):
        load_site_profile("jureca-dc", [setting], {})


def test_search_order_and_extending_the_profile_that_is_hidden(tmp_path):
    write(tmp_path / "config/hpctorch/sites/a100.yaml", "extends: a100\nslurm: {qos: mine}\n")
    write(tmp_path / "centre/a100.yaml", "description: the centre's\n")
    environ = {"XDG_CONFIG_HOME": str(tmp_path / "config")}
    assert {"qos": "mine", "partition": "a100"}.items() <= load_site_profile("a100", (), environ).tree["slurm"].items()
    assert "slurm" not in load_site_profile("a100", (), {**environ, "HPCTORCH_SITES": str(tmp_path / "centre")}).tree


def test_each_section_expands_from_its_own_environment(read):
    profile = read("paths: {workspace: ~/$X, tmp: $LATER}\ncuda: {arch: 8.0, home: '/${X}/$$Y'}\nsetup: echo $X\n")
    caller = {"X": "caller", "HOME": "/home/me"}
    site = profile.site(caller, {"X": "module"}, strict=["paths"])
    assert str(site.paths.workspace) == "/home/me/caller"
    assert site.paths.tmp == "$LATER"
    assert site.gpu.home == "/module/$Y"
    assert site.setup == ["echo $X"]
    assert profile.site(caller).gpu.home == "/${X}/$Y"
    with pytest.raises(UsageError, match=r":2: cuda.home: \$X is not set"):
        profile.site(caller, {})


@pytest.mark.parametrize("character", list(" '\"$%:;,\n"))
def test_a_workspace_that_tools_cannot_take_is_refused_by_name(user, character):
    result = user.hpctorch("build", "--site", "local", "--workspace", f"a{character}b", code=2)
    assert "paths.workspace" in result.stderr
    assert [path.name for path in user.folder.iterdir()] == ["home"]


def test_an_input_stays_text_whatever_it_holds():
    chance = random.Random(2)
    for _ in range(500):
        text = "".join(chance.choices("${}~a_/" + string.punctuation, k=chance.randrange(12)))
        assert expand(substitute("<${name}>", {"name": text}), {}) == f"<{text}>"
        assert expand(f"x{escape(text)}", {}) == f"x{text}"


def test_missing_inputs_are_named_together_and_then_remembered(user):
    message = user.hpctorch("build", "--site", "a100", code=2).stderr
    assert "inputs.mvapich=" in message
    assert "the unpacked cuDNN archive" in message
    message = user.hpctorch("build", "--site", "a100", "--set", "inputs.cudnn=./cudnn", code=2).stderr
    assert "inputs.cudnn" not in message
    shown = json.loads(user.hpctorch("site", "show", "a100", "--json").stdout)
    assert shown["cuda"]["cudnn"] == f"{user.folder}/./cudnn"


def test_an_input_default_may_build_on_another():
    environ = {"PROJECT_abc": "/p/abc", "USER": "me"}
    assert list(load_site_profile("jureca-dc", (), environ).missing_inputs()) == ["account", "project_dir"]
    site = load_site_profile("jureca-dc", ["inputs.account=abc"], environ).site(environ)
    assert str(site.paths.workspace) == "/p/abc/me/hpctorch-jureca-dc"


@pytest.mark.parametrize("path", [*SHIPPED, LAB / "lab.yaml"], ids=lambda path: path.stem)
def test_profiles_pass_in_an_editor_and_dry_run_anywhere(user, path):
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    tree = yaml.safe_load(path.read_text().replace("${gpu_aware}", "false"))
    if "extends" not in tree:
        jsonschema.validate(tree, SCHEMA)
    plan = user.hpctorch("build", "--site", path, "--dry-run", env={"PATH": "", "MODULESHOME": ""}).stdout
    assert "USE_MPI=1" in plan
    assert ("#SBATCH --time" in plan) == (path.stem not in ("local", "manylinux-hpcx"))
    assert list(user.folder.rglob("*")) == [user.home]


def test_what_show_prints_is_a_profile_again(user):
    shown = user.hpctorch("site", "show", "jureca-dc-2022").stdout
    assert user.hpctorch("site", "show", write(user.folder / "copy.yaml", shown)).stdout == shown
    assert [site["name"] for site in json.loads(user.hpctorch("site", "list", "--json").stdout)] == sorted(
        path.stem for path in SHIPPED
    )


@pytest.mark.parametrize("key", ["source", "ref", "patches", "env", "requires", "import"])
def test_a_null_in_an_extra_is_the_same_as_leaving_the_key_out(read, key):
    with_null = read(f"extras:\n  - package: /src/ext\n    {key}: null\n").site({})
    without = read("extras:\n  - package: /src/ext\n").site({})
    assert with_null.extras == without.extras


def test_a_null_variable_of_an_extra_is_not_set(read):
    (extra,) = read("extras:\n  - package: ext\n    env: {A: null, B: 1}\n").site({}).extras
    assert extra.env == {"B": "1"}


def test_an_extra_that_is_a_folder_comes_from_that_folder_if_its_source_is_empty(read):
    (extra,) = read("extras:\n  - {package: /src/ext, source: ''}\n").site({}).extras
    assert extra.source == "/src/ext"


def test_a_site_takes_its_defaults_from_the_documented_settings(read, monkeypatch):
    monkeypatch.setattr(Cuda, "magma_package", "another-default")
    monkeypatch.setattr(Torch, "variant", "another-default")
    site = read("cuda: {arch: 8.0}\ntorch: {version: 2.6.0}\n").site({})
    assert site.gpu.magma_package == "another-default"
    assert site.torch.variant == "another-default"
