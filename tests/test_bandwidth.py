"""What `doctor --bandwidth` concludes. The lines have the forms of public NCCL logs, and come from no GPU here."""

import pytest

from hpctorch.diagnose.doctor.bandwidth import SOCKETS, Measurement, NodeResult, judge_bandwidth, parse_nccl_transport

NO_DEVICE = ["NET/Plugin: Could not find: libnccl-net.so", "NET/IB : No device found.", "Using network Socket"]


def log(*lines):
    return "".join(f"n1:21:38 [0] NCCL INFO {line}\n" for line in lines)


def measured(backend, text="", rates=(None, None), uses_ip=False):
    nodes = [NodeResult(n, f"n{n}", 4 * len(rates), {10**9: 0.1}, rate, uses_ip, [], 4) for n, rate in enumerate(rates)]
    return Measurement(backend, nodes, text)


def test_bus_bandwidth_is_that_of_nccl_tests():
    assert measured("nccl").compute_bus_bandwidth(10**9) == pytest.approx(17.5)


@pytest.mark.parametrize(
    ("lines", "transport"),
    [
        (["Using network IB", "Channel 00/0 : 0[0] -> 4[0] [send] via NET/IB/0/GDRDMA"], "IB, GPUDirect RDMA"),
        (["NET/OFI Selected Provider is cxi (found 4 nics)", "Using network AWS Libfabric"], "AWS Libfabric, cxi"),
        (
            ["NET/OFI Selected provider is efa, fabric is efa-direct (found 16 nics)", "Using network Libfabric"],
            "Libfabric, efa",
        ),
        (["NET/OFI Selected Provider is tcp;ofi_rxm (found 1 nics)", "Using network AWS Libfabric"], SOCKETS),
        (["Using network IB", "Using network Socket"], SOCKETS),
        ([], "unknown"),
    ],
)
def test_the_transport_is_read_from_nccls_log(lines, transport):
    assert parse_nccl_transport(log(*lines)) == transport


@pytest.mark.parametrize(
    ("fabric", "lines", "env", "cause"),
    [
        ("infiniband", NO_DEVICE, {}, "no active port"),
        ("infiniband", ["Failed to open libibverbs.so[.1]", *NO_DEVICE], {}, "verbs library"),
        ("infiniband", ["NCCL_IB_DISABLE set by environment to 1.", *NO_DEVICE], {}, "switched off"),
        ("infiniband", NO_DEVICE, {"NCCL_IB_HCA": "mlx4"}, "matches no adapter"),
        ("efa", NO_DEVICE, {}, "no network plugin"),
        ("slingshot", NO_DEVICE, {"NCCL_NET": "Socket"}, "NCCL_NET asks"),
    ],
)
def test_sockets_beside_a_fast_network_are_a_fault_with_a_cause(fabric, lines, env, cause):
    (finding,) = judge_bandwidth(measured("nccl", log(*lines)), [fabric], env)
    assert finding.level == "fault"
    assert cause in finding.summary


def test_sockets_are_no_fault_for_gloo_or_without_a_fast_network():
    assert not list(judge_bandwidth(measured("gloo", uses_ip=True), ["efa"], {}))
    assert not list(judge_bandwidth(measured("nccl", log(*NO_DEVICE)), [], {}))
    assert not list(judge_bandwidth(measured("mpi"), ["efa"], {}))


@pytest.mark.parametrize(
    ("rates", "slow"),
    [([9, 2, 2], ["n2"]), ([2, 9, 9, 9, 2], ["n0"]), ([9, 8, 9, 7], []), ([9, 2, 9, 9], []), ([2, 2, 2], [])],
)
def test_a_node_is_slow_if_both_of_its_pairs_are(rates, slow):
    assert [each.summary.split()[0] for each in judge_bandwidth(measured("gloo", rates=rates), [], {})] == slow
