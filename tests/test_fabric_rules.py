"""What doctor advises for a network. The facts are stand-ins: there is no such hardware here."""

import random
import re

import pytest
from packaging.specifiers import SpecifierSet

from hpctorch import data
from hpctorch.diagnose.doctor import fabric
from hpctorch.diagnose.doctor.loading import get_accepted_interfaces
from hpctorch.probes.importer import list_plugin_names

RULES = [rule for rules in data.fabrics().rules.values() for rule in rules]
SWITCHES = ["aws_build", "sync_memops", "static_nccl", "rocm", "only_named_ofi", "usable_ofi"]
CHOICES = {
    "nccl": ["2.12.12", "2.16.5", "2.18.3", "2.19.3", "2.22.3", "2.27.3"],
    "plugin": [False, "1.5.0", "1.6.0", "1.7.4", "1.11.0", "1.14.0", "1.17.1"],
    "libfabric": ["1.17.1", "1.19.0", "2.1.0"],
    "installer": ["1.28.0", "1.40.0"],
    "cuda": ["11.8", "12.4"],
    "instance": ["p3dn.24xlarge", "p4d.24xlarge", "p5.48xlarge", "g5.48xlarge"],
    "interface": ["lo\nens5", "lo\nhsn0"],
    **{name: [False, True] for name in SWITCHES},
}
RECENT = {name: choices[-1] for name, choices in CHOICES.items()} | dict.fromkeys(SWITCHES[1:], False)
RECENT |= {"plugin": "1.14.0", "instance": "p5.48xlarge", "interface": "lo"}


def advise(name, facts, variables=()):
    return fabric.advise([name], facts, {key: (value, fabric.IN_ENVIRONMENT) for key, value in dict(variables).items()})


def machines(count):
    chance = random.Random(5)
    for _ in range(count):
        yield chance.choice(fabric.FABRICS), {name: chance.choice(choices) for name, choices in CHOICES.items()}


def test_every_rule_is_well_formed_and_names_its_source():
    assert len({rule.id for rule in RULES}) == len(RULES)
    assert {rule.source for rule in RULES} == set(data.fabrics().sources)
    for rule in RULES:
        assert sum(map(bool, (rule.set, rule.remove, rule.problem))) == 1 and (rule.why or rule.problem), rule.id
        re.compile(rule.remove + rule.value)
        for name, wanted in (condition for conditions in rule.when for condition in conditions.items()):
            assert isinstance(wanted, bool) == isinstance(CHOICES[name][-1], bool), rule.id
            SpecifierSet(wanted) if name in fabric.VERSIONS else re.compile(str(wanted))


def test_every_rule_that_sets_a_variable_or_names_a_problem_applies_to_some_machine():
    seen = {finding.name for name, facts in machines(600) for finding in advise(name, facts).findings}
    assert {rule.id for rule in RULES if not rule.remove} - seen == set()


def test_following_the_advice_leaves_no_advice_and_no_complaint_about_it():
    for name, facts in machines(200):
        before = advise(name, facts)
        after = advise(name, facts, before.set)
        assert after.set == {}
        assert after.unset == []
        assert set(after.findings) <= set(before.findings), facts


def test_an_unknown_version_never_adds_advice_and_is_named_when_it_withholds_some():
    for name, facts in machines(100):
        known = advise(name, facts).set
        for fact in (*fabric.VERSIONS, "instance"):
            unsure = advise(name, {**facts, fact: None})
            assert unsure.set.items() <= known.items()
            said = " ".join(finding.summary for finding in unsure.findings if finding.level == "unknown")
            assert all(variable in said for variable in known.keys() - unsure.set.keys())


def test_a_stack_of_2022_needs_the_variables_that_a_recent_one_sets_by_itself():
    """As in AWS's EFA cheatsheet."""
    old = {"nccl": "2.12.12", "plugin": "1.5.0", "libfabric": "1.16.0", "instance": "p4d.24xlarge"}
    assert advise("efa", RECENT | old).set == {
        "FI_EFA_USE_DEVICE_RDMA": "1",
        "FI_PROVIDER": "efa",
        "NCCL_PROTO": "simple",
    }
    assert advise("efa", RECENT).to_shell_commands() == []


def test_an_old_job_script_on_a_recent_stack_loses_only_what_would_abort():
    script = {"FI_EFA_MTU_SIZE": "8928", "NCCL_PROTO": "Simple", "RDMAV_FORK_SAFE": "1", "FI_PROVIDER": "efa"}
    advice = advise("efa", RECENT, script)
    assert advice.to_shell_commands() == ["unset FI_EFA_MTU_SIZE"]
    warned = {finding.summary.partition(":")[0] for finding in advice.findings if finding.level == "warning"}
    assert warned == {"NCCL_PROTO", "RDMAV_FORK_SAFE"}


@pytest.mark.parametrize(
    ("value", "is_doubted"), [("mlx5_1", True), ("^mlx5_1", True), ("=mlx5_1", False), ("mlx5", False)]
)
def test_an_adapter_that_would_also_select_others_is_doubted(value, is_doubted):
    assert bool(advise("infiniband", RECENT, {"NCCL_IB_HCA": value}).findings) == is_doubted


def test_optional_variables_are_mentioned_and_not_exported():
    advice = advise("infiniband", RECENT | {"nccl": "2.22.3"})
    assert advice.to_shell_commands() == []
    assert [finding.level for finding in advice.findings] == ["note"]


def test_a_later_nccl_never_takes_older_plugin_interfaces_and_an_unknown_one_gets_no_guess():
    taken = [get_accepted_interfaces(f"2.{minor}.1") for minor in range(18, 31)]
    assert all(a[0] <= b[0] and a[-1] <= b[-1] for a, b in zip(taken, taken[1:]))
    assert get_accepted_interfaces("9.0.0") is None


@pytest.mark.parametrize(
    ("setting", "nccl", "names"),
    [
        ("x", (2, 10, 3), ["libnccl-net.so"]),
        ("x", (2, 20, 5), ["libnccl-net-x.so"]),
        ("x", (2, 21, 5), ["x", "libnccl-net-x.so"]),
        ("a,b", (2, 27, 5), ["a", "libnccl-net-a.so", "b", "libnccl-net-b.so"]),
        ("none", (2, 28, 3), []),
    ],
)
def test_plugin_names(setting, nccl, names):
    assert list_plugin_names(setting, nccl, "nccl") == names
