"""Which job starts next: the longest that there is memory for."""

from __future__ import annotations

from dataclasses import dataclass, field

from hpctorch.data import table

# After its first kill a job gets twice the room, then twice again, then the node.
DOUBLINGS = 2


def room(most_jobs: int, memory: int) -> tuple[int, int]:
    """A node's slots, and the memory that is left for compilers."""
    return most_jobs, max(memory // 2, memory - int(table("compile")["overhead"] * 2**30))


@dataclass(eq=False)
class Job:
    name: int
    seconds: float
    memory: int
    kills: int = 0


@dataclass
class Queue:
    slots: int
    memory: int
    waiting: list[Job] = field(default_factory=list)
    running: list[Job] = field(default_factory=list)

    def add(self, *jobs: Job) -> None:
        self.waiting = sorted([*self.waiting, *jobs], key=lambda job: -job.seconds)

    def take(self) -> Job | None:
        if len(self.running) >= self.slots:
            return None
        free = self.memory - sum(job.memory for job in self.running)
        # Large jobs leave room for small ones on the idle cores, but can always have half of the memory.
        smallest = min((job.memory for job in self.waiting), default=0)
        kept = min(smallest * min(self.slots - len(self.running) - 1, len(self.waiting) - 1), self.memory // 2)
        for job in self.waiting:
            if not self.running or job.memory + (kept if job.memory > smallest else 0) <= free:
                self.waiting.remove(job)
                self.running.append(job)
                return job
        return None

    def retry(self, job: Job, peak: int) -> bool:
        """After a kill. False if it had the node to itself."""
        if job.memory >= self.memory:
            return False
        job.kills += 1
        job.memory = min(2 * max(job.memory, peak), self.memory) if job.kills <= DOUBLINGS else self.memory
        self.add(job)
        return True
