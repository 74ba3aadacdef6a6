"""How many compilers of each size may run at once, as the depths of Ninja's pools."""

from collections.abc import Mapping

# The depth of each pool, by the pool's size. A size is the memory that one compiler of the pool takes.
Depths = dict[float, int]
# The compile time of each file, grouped by size.
SecondsBySize = Mapping[float, list[float]]


def _compute_peak_memory(depths: Depths, jobs: int) -> float:
    """Compute the most memory in use, which is when the largest compilers take as many jobs as their pools allow."""
    total = 0.0
    free_jobs = jobs
    for size in sorted(depths, reverse=True):
        running = min(free_jobs, depths[size])
        total += size * running
        free_jobs -= running
    return total


def plan_rounds(seconds: SecondsBySize, jobs: int, memory: float) -> list[Depths]:
    """Plan the Ninja runs, and return the pools of each run. Where memory is short, the largest files run apart."""
    largest, *smaller = sorted(seconds, reverse=True)
    together = _choose_depths([largest, *smaller], seconds, jobs, memory)
    if not smaller:
        return [together]
    smaller_seconds = {size: seconds[size] for size in smaller}
    apart = [_choose_depths([largest], seconds, jobs, memory), *plan_rounds(smaller_seconds, jobs, memory)]
    if _compute_peak_memory(together, jobs) > memory:
        return apart
    seconds_together = _estimate_duration(together, seconds, jobs)
    seconds_apart = sum(_estimate_duration(depths, seconds, jobs) for depths in apart)
    if seconds_together <= seconds_apart:
        return [together]
    return apart


def _choose_depths(sizes: list[float], seconds: SecondsBySize, jobs: int, memory: float) -> Depths:
    """Choose the depths of pools that share one run, by deepening the slowest pool for as long as memory allows."""
    total_seconds = {size: sum(seconds[size]) for size in sizes}
    depths = dict.fromkeys(sizes, 1)
    while True:
        growable = []
        for size in sizes:
            useful_depth = min(jobs, len(seconds[size]))
            deepened = {**depths, size: depths[size] + 1}
            if depths[size] < useful_depth and _compute_peak_memory(deepened, jobs) <= memory:
                growable.append(size)
        if not growable:
            return depths
        slowest = max(growable, key=lambda size: total_seconds[size] / depths[size])
        depths[slowest] += 1


def _estimate_duration(depths: Depths, seconds: SecondsBySize, jobs: int) -> float:
    """Estimate a run's seconds. A run lasts as long as its slowest pool, its longest file, or all work on all jobs."""
    lower_bounds = []
    for size, depth in depths.items():
        lower_bounds.append(sum(seconds[size]) / depth)
        lower_bounds += seconds[size]
    total_seconds = sum(sum(seconds[size]) for size in depths)
    return max(*lower_bounds, total_seconds / jobs)
