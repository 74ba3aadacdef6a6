"""Each rule, on both sides of each of its boundaries. The facts are stand-ins: there is no such hardware here."""

import pytest

from hpctorch.data import table
from hpctorch.diagnose.doctor import fabric
from hpctorch.diagnose.doctor.loading import interfaces_of
from hpctorch.probes.importer import plugin_names

RULES = {rule["id"]: (name, rule) for name in fabric.FABRICS for rule in table("fabrics")[name]}
RECENT = {
    "nccl": "2.26.2",
    "plugin": "1.14.0",
    "libfabric": "2.1.0",
    "installer": "1.40.0",
    "cuda": "12.4",
    "instance": "p5.48xlarge",
    "interface": "lo",
    "aws_build": True,
    **dict.fromkeys(["sync_memops", "static_nccl", "rocm", "only_named_ofi", "usable_ofi"], False),
}

# The rule, the circumstances, what varies, the values for which it applies, and those for which it does not.
CASES = [
    ("sync-memops", {"sync_memops": True}, "nccl", ["2.19.0"], ["2.18.6"]),
    ("sync-memops", {}, "sync_memops", [True], [False]),
    ("device-rdma", {}, "plugin", ["1.6.0"], ["1.7.0"]),
    ("device-rdma", {}, "libfabric", ["1.17.1"], ["1.18.0"]),
    (
        "device-rdma",
        {"plugin": "1.6.0"},
        "instance",
        ["p4d.24xlarge", "p5en.48xlarge"],
        ["g5.48xlarge", "p3dn.24xlarge"],
    ),
    ("provider", {}, "plugin", ["1.5.0"], ["1.6.0", False]),
    ("provider", {}, "aws_build", [False], [True]),
    ("simple-protocol", {}, "plugin", ["1.5.0"], ["1.6.0"]),
    ("nvls", {"plugin": "1.6.0"}, "nccl", ["2.17.1", "2.18.3"], ["2.16.5", "2.18.5"]),
    ("nvls", {"nccl": "2.18.3"}, "plugin", ["1.6.0"], ["1.7.0"]),
    ("nvls", {"static_nccl": True}, "nccl", ["2.17.1", "2.18.3"], ["2.16.5", "2.18.5"]),
    ("bootstrap", {}, "interface", ["lo\nens5"], ["lo\neth0"]),
    ("named-plugin", {}, "only_named_ofi", [True], [False]),
    ("flush", {"plugin": "1.7.4"}, "nccl", ["2.18.5"], ["2.19.1"]),
    ("flush", {"nccl": "2.18.5"}, "plugin", ["1.7.4"], ["1.8.0"]),
    ("tuner", {}, "nccl", ["2.19.3", "2.20.5"], ["2.18.5", "2.21.5"]),
    ("tuner", {"nccl": "2.20.5"}, "plugin", ["1.9.2", "1.15.0"], ["1.9.1", "1.16.0"]),
    ("huge-pages", {}, "libfabric", ["1.19.0"], ["1.18.2"]),
    ("shm-copy", {"instance": "g5.48xlarge"}, "nccl", ["2.13.4", "2.30.4"], ["2.12.12", "2.30.7"]),
    ("insist", {}, "usable_ofi", [True], [False]),
    ("retired", {"FI_EFA_MTU_SIZE": "8"}, "libfabric", ["1.19.0"], ["1.18.2"]),
    ("retired-medium-size", {"FI_EFA_SHM_MAX_MEDIUM_SIZE": "8"}, "libfabric", ["1.19.0"], ["1.18.2", "1.20.0"]),
    ("no-credits", {}, "FI_EFA_TX_MIN_CREDITS", ["0", "-1"], ["1", "10"]),
    ("no-interface", {}, "FI_EFA_IFACE", [""], ["all"]),
    ("rdma-not-boolean", {}, "FI_EFA_USE_DEVICE_RDMA", ["2", "maybe"], ["1", "TRUE"]),
    ("rdma-unsupported", {"FI_EFA_USE_DEVICE_RDMA": "1"}, "instance", ["p3dn.24xlarge"], ["p4d.24xlarge"]),
    ("huge-pages-and-fork", {"FI_EFA_USE_HUGE_PAGE": "1"}, "libfabric", ["1.19.0"], ["1.18.2"]),
    ("huge-pages-and-fork", {"FI_EFA_USE_HUGE_PAGE": "1"}, "plugin", ["1.1.5"], ["1.1.4"]),
    ("rdmav", {}, "RDMAV_FORK_SAFE", ["1"], [None]),
    ("other-provider", {}, "FI_PROVIDER", ["tcp"], ["efa"]),
    ("forced-simple", {"NCCL_PROTO": "Simple"}, "plugin", ["1.7.3"], ["1.7.2"]),
    ("forced-ll", {}, "NCCL_PROTO", ["LL", "LL128"], ["^LL128", "simple"]),
    ("no-effect", {}, "NCCL_SOCKET_NTHREADS", ["4"], [None]),
    ("channels", {}, "NCCL_MIN_NCHANNELS", ["8"], [None]),
    ("chunk-size", {"NCCL_P2P_NET_CHUNKSIZE": "1"}, "plugin", ["1.16.0"], ["1.15.0"]),
    ("nvls-chunk-size", {"NCCL_NVLS_CHUNKSIZE": "1"}, "plugin", ["1.8.0"], ["1.7.4"]),
    ("device-policy", {"NCCL_NETDEVS_POLICY": "ALL"}, "plugin", ["1.17.0"], ["1.16.3"]),
    ("topology", {"NCCL_TOPO_FILE": "x"}, "aws_build", [True], [False]),
    ("hidden-gdr", {"OFI_NCCL_DISABLE_GDR_REQUIRED_CHECK": "1"}, "plugin", ["1.7.4"], ["1.7.3"]),
    ("p5-too-old", {}, "cuda", ["11.8"], ["12.0"]),
    ("p5-too-old", {}, "nccl", ["2.17.1"], ["2.18.0"]),
    ("p5-too-old", {}, "plugin", ["1.7.1"], ["1.7.2"]),
    ("p5-too-old", {}, "installer", ["1.28.0"], ["1.29.0"]),
    ("plugin-too-old", {"instance": "g5.48xlarge"}, "plugin", ["1.7.2"], ["1.7.3"]),
    ("plugin-too-old", {"instance": "p5e.48xlarge"}, "plugin", ["1.10.0"], ["1.11.0"]),
    ("plugin-too-old", {"instance": "p6-b200.48xlarge"}, "plugin", ["1.14.2"], ["1.15.0"]),
    ("plugin-too-old", {"instance": "p5.4xlarge"}, "plugin", ["1.16.1"], ["1.16.2"]),
    ("plugin-too-old", {"instance": "g7e.48xlarge"}, "plugin", ["1.17.1"], ["1.17.2"]),
    ("libfabric-too-old", {"plugin": "1.8.0"}, "libfabric", ["1.17.1"], ["1.18.0"]),
    ("libfabric-too-old", {"libfabric": "1.17.1"}, "plugin", ["1.8.0"], ["1.7.4"]),
    ("libfabric-too-old", {"plugin": "1.13.1"}, "libfabric", ["1.21.0"], ["1.22.0"]),
    ("libfabric-too-old", {"libfabric": "1.21.0"}, "plugin", ["1.13.1"], ["1.13.0"]),
    ("nccl-too-old", {"plugin": "1.10.0"}, "nccl", ["2.16.5"], ["2.17.1"]),
    ("nccl-too-old", {"nccl": "2.16.5"}, "plugin", ["1.10.0"], ["1.9.2"]),
    ("installer-clash", {}, "plugin", ["1.11.0", "1.12.0"], ["1.10.0", "1.11.1", "1.12.1"]),
    ("installer-clash", {"plugin": "1.11.0"}, "installer", ["1.35.0"], ["1.34.0"]),
    ("plugin-leak", {}, "plugin", ["1.17.0", "1.17.2"], ["1.16.3", "1.17.3"]),
    ("cache-monitor", {}, "FI_MR_CACHE_MONITOR", [None], ["kdreg2"]),
    ("host-register", {}, "FI_CXI_DISABLE_HOST_REGISTER", [None], ["0"]),
    (
        "queues",
        {"FI_CXI_DEFAULT_CQ_SIZE": "1", "FI_CXI_DEFAULT_TX_SIZE": "1"},
        "FI_CXI_RX_MATCH_MODE",
        [None],
        ["software"],
    ),
    ("gpu-direct", {"NCCL_CROSS_NIC": "1"}, "NCCL_NET_GDR_LEVEL", [None], ["3"]),
    ("hsn", {}, "interface", ["hsn0"], ["eth0"]),
    ("fine-grain", {}, "rocm", [True], [False]),
    ("named-plugin-cxi", {}, "only_named_ofi", [True], [False]),
    ("ll128", {}, "nccl", ["2.27.3"], ["2.26.5"]),
    ("rendezvous", {}, "FI_CXI_RDZV_PROTO", [None], ["default"]),
    ("timeout", {}, "nccl", ["2.22.3"], ["2.23.4"]),
    ("disabled", {}, "NCCL_IB_DISABLE", ["1"], ["0"]),
    ("adapter-prefix", {}, "NCCL_IB_HCA", ["mlx5_1", "^mlx5_1"], ["=mlx5_1", "^=mlx5_1", "mlx5"]),
]


def advise(name, circumstances):
    facts = {**RECENT, **{key: value for key, value in circumstances.items() if key.islower()}}
    variables = {
        key: (value, fabric.IN_ENVIRONMENT)
        for key, value in circumstances.items()
        if key.isupper() and value is not None
    }
    return fabric.advise([name], facts, variables)


@pytest.mark.parametrize(
    ("rule", "circumstances", "varied", "applies", "does_not"), CASES, ids=[f"{case[0]}-{case[2]}" for case in CASES]
)
def test_both_sides(rule, circumstances, varied, applies, does_not):
    for value in (*applies, *does_not):
        found = {finding.name for finding in advise(RULES[rule][0], {**circumstances, varied: value}).findings}
        assert (rule in found) == (value in applies), value


def test_every_rule_has_a_case_and_a_source():
    assert {case[0] for case in CASES} == set(RULES)
    assert {rule["source"] for _, rule in RULES.values()} == set(table("fabrics")["sources"])


def test_an_unknown_version_gives_unknown_and_no_guess():
    advice = advise("efa", {"plugin": None})
    (unknown,) = [finding for finding in advice.findings if finding.level == "unknown"]
    assert "NCCL_PROTO" in unknown.summary
    assert advice.set == {}


def test_optional_variables_are_not_exported():
    assert advise("infiniband", {"nccl": "2.22.3"}).as_shell() == []


@pytest.mark.parametrize(
    ("nccl", "taken"),
    [
        ("2.12.12", (4, 5)),
        ("2.18.6", (4, 6)),
        ("2.19.3", (5, 7)),
        ("2.20.3", (5, 8)),
        ("2.23.4", (5, 8)),
        ("2.24.3", (5, 9)),
        ("2.25.1", (5, 9)),
        ("2.26.2", (6, 10)),
        ("2.27.7", (6, 10)),
        ("2.28.3", (6, 11)),
        ("2.29.7", (6, 11)),
        ("2.30.7", (6, 12)),
        ("2.31.0", None),
    ],
)
def test_plugin_interfaces(nccl, taken):
    found = interfaces_of(nccl)
    assert (found and (found[0], found[-1])) == taken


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
    assert plugin_names(setting, nccl, "nccl") == names
