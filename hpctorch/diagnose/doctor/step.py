"""What in a job step lets `import torch` pass, and then stops a distributed run."""

from collections.abc import Iterator

from hpctorch.diagnose.doctor.survey import Survey
from hpctorch.finding import WARNING, Finding
from hpctorch.text import size

GB = 2**30
INHERITED = "submit with --propagate=NONE, since a job inherits the login node's limits"
# OpenBLAS, OpenMP and torch's own pool each start a thread for every core, in every rank.
THREADS_PER_CPU = 4


def judge(survey: Survey) -> Iterator[Finding]:
    step, fabrics = survey.facts["step"], survey.machine["fabrics"]
    locked, processes, address_space = map(step["limits"].get, ("MEMLOCK", "NPROC", "AS"))
    if fabrics and locked is not None and locked < 4 * GB:
        summary = f"only {locked // 1024} kB can be locked, and {fabrics[0]} has to pin every buffer that it sends"
        yield Finding("locked-memory", WARNING, summary, fix=f"run `ulimit -l unlimited`, or {INHERITED}")
    if processes is not None and processes < THREADS_PER_CPU * step["cpus"] + 100:
        summary = f"the limit of {processes} processes and threads is low for a node with {step['cpus']} CPUs"
        yield Finding(
            "process-limit", WARNING, summary, fix=f"set OMP_NUM_THREADS and OPENBLAS_NUM_THREADS, or {INHERITED}"
        )
    if address_space is not None and address_space < 64 * GB:
        summary = (
            f"the address space is limited to {size(address_space)}; torch and CUDA reserve far more than they use"
        )
        yield Finding("address-space-limit", WARNING, summary, fix=f"run `ulimit -v unlimited`, or {INHERITED}")
    if step["own_address"].startswith(("127.", "::1")):
        summary = "the host name has no address but a loopback one, so other nodes cannot reach Gloo here"
        fix = "set GLOO_SOCKET_IFNAME to the cluster's interface; `ip -br addr` lists them"
        yield Finding("loopback-address", WARNING, summary, fix=fix)
    if "slingshot" in fabrics and step["lacks_vni"]:
        summary = "this step has no Slingshot VNI, so libfabric cannot open the network unless the site has a default"
        yield Finding(
            "slingshot-vni",
            WARNING,
            summary,
            "SLINGSHOT_VNIS is not set",
            "add --network=job_vni to srun, or on one node --network=single_node_vni",
        )
