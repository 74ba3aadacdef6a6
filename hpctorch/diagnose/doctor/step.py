"""Finds the conditions in a job step that let `import torch` pass, and then stop a distributed run."""

from collections.abc import Iterator

from hpctorch.diagnose.doctor.survey import Survey
from hpctorch.finding import WARNING, Finding
from hpctorch.text import format_size

GB = 2**30
DO_NOT_INHERIT_LIMITS = "submit with --propagate=NONE, since a job inherits the login node's limits"
# OpenBLAS, OpenMP and torch's own pool each start a thread for every core, in every rank.
THREADS_PER_CPU = 4


def check_job_step(survey: Survey) -> Iterator[Finding]:
    """Warn of the resource limits and the network settings that would stop a distributed run."""
    yield from _check_resource_limits(survey)
    yield from _check_network_setup(survey)


def _check_resource_limits(survey: Survey) -> Iterator[Finding]:
    """Warn of low limits on locked memory, on processes and on the address space."""
    step = survey.facts["step"]
    fabrics = survey.machine["fabrics"]

    locked = step["limits"].get("MEMLOCK")
    if fabrics and locked is not None and locked < 4 * GB:
        summary = f"only {locked // 1024} kB can be locked, and {fabrics[0]} has to pin every buffer that it sends"
        fix = f"run `ulimit -l unlimited`, or {DO_NOT_INHERIT_LIMITS}"
        yield Finding("locked-memory", WARNING, summary, fix=fix)

    processes = step["limits"].get("NPROC")
    if processes is not None and processes < THREADS_PER_CPU * step["cpus"] + 100:
        summary = f"the limit of {processes} processes and threads is low for a node with {step['cpus']} CPUs"
        fix = f"set OMP_NUM_THREADS and OPENBLAS_NUM_THREADS, or {DO_NOT_INHERIT_LIMITS}"
        yield Finding("process-limit", WARNING, summary, fix=fix)

    address_space = step["limits"].get("AS")
    if address_space is not None and address_space < 64 * GB:
        limit = format_size(address_space)
        summary = f"the address space is limited to {limit}; torch and CUDA reserve far more than they use"
        fix = f"run `ulimit -v unlimited`, or {DO_NOT_INHERIT_LIMITS}"
        yield Finding("address-space-limit", WARNING, summary, fix=fix)


def _check_network_setup(survey: Survey) -> Iterator[Finding]:
    """Warn if the host name resolves only to a loopback address, or if the step lacks a Slingshot VNI."""
    step = survey.facts["step"]
    if step["own_address"].startswith(("127.", "::1")):
        summary = "the host name has no address but a loopback one, so other nodes cannot reach Gloo here"
        fix = "set GLOO_SOCKET_IFNAME to the cluster's interface; `ip -br addr` lists them"
        yield Finding("loopback-address", WARNING, summary, fix=fix)

    if "slingshot" in survey.machine["fabrics"] and step["lacks_vni"]:
        summary = "this step has no Slingshot VNI, so libfabric cannot open the network unless the site has a default"
        fix = "add --network=job_vni to srun, or on one node --network=single_node_vni"
        yield Finding("slingshot-vni", WARNING, summary, "SLINGSHOT_VNIS is not set", fix)
