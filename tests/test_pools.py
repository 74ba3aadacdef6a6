"""How the prefill reads Ninja's commands, and how it shares a node's memory among them."""

import random

import pytest

from hpctorch.prefill import commands, pools


def test_a_command_keeps_its_quoting_and_only_its_outputs_move():
    line = """/t/ccache cc -DA=\\"b\\" '-I/a b' -MD -MT "x y.o" -MF x.d -o "x y.o" -c '/s/x y.cpp' -O2"""
    command = commands.parse(line, "/cached")
    assert command.source == "/s/x y.cpp"
    assert command.output == "x y.o"
    assert command.redirected == line.replace("-MF x.d", '-MF "$work.MF"').replace('-o "x y.o"', '-o "$work.o"')
    assert commands.parse(line.replace("/t/ccache cc", "/cached/mpicxx"), "/cached")
    assert not commands.parse(line.replace("/t/ccache ", ""), "/cached")
    assert not commands.parse(f"{line} && rm x", "/cached")


def test_the_command_of_a_torch_extension_is_understood():
    command = commands.parse("/cached/mpicxx -MMD -MF /b/nms.o.d -O2 -c -c /s/nms.cpp -o /b/nms.o", "/cached")
    assert command.source == "/s/nms.cpp"
    assert command.output == "/b/nms.o"


def test_a_few_large_files_do_not_idle_a_node():
    (depths,) = pools.plan_rounds({1: [50] * 1000, 6: [900] * 10}, jobs=128, memory=256)
    assert depths == {6: 10, 1: 128}


def test_where_memory_is_short_the_large_files_run_apart_and_the_small_ones_get_every_core():
    assert pools.plan_rounds({1: [6] * 1000, 5.5: [900] * 4}, jobs=6, memory=6) == [{5.5: 1}, {1: 6}]


@pytest.mark.parametrize("seed", range(40))
def test_every_file_has_a_pool_and_no_choice_of_running_files_overbooks_the_memory(seed):
    chance = random.Random(seed)
    jobs, memory = chance.randint(1, 128), chance.uniform(0.1, 300) / chance.choice([1, 10])
    sizes = chance.sample([0.3, 1, 2, 2.5, 3, 5.5], chance.randint(1, 6))
    rounds = pools.plan_rounds(
        {size: [chance.uniform(1, 900)] * chance.randint(1, 500) for size in sizes}, jobs, memory
    )
    assert sorted(size for depths in rounds for size in depths) == sorted(sizes)
    for depths in rounds:
        worst = sorted((size for size, depth in depths.items() for _ in range(depth)), reverse=True)[:jobs]
        assert min(depths.values()) >= 1
        assert len(worst) == 1 or sum(worst) <= memory + 1e-9
