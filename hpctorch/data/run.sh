# Gives a rank the variables that torch.distributed reads, from those of srun or mpirun, and becomes the command.
# It runs on every rank, so it starts as few programs as it can.
[ $# -gt 0 ] || { echo "usage: srun hpctorch-run COMMAND [ARGUMENT...]" >&2; exit 2; }

hp_stop() {
  echo "hpctorch-run: $*" >&2
  exit 2
}

hp_stop_unless_told() {
  hp_rank=${RANK-} hp_size=${WORLD_SIZE-} hp_local=${LOCAL_RANK-} hp_neighbours=${LOCAL_WORLD_SIZE-}
  [ -n "$hp_rank" ] && [ -n "$hp_size" ] && [ -n "$hp_local" ] && [ -n "$hp_neighbours" ] && [ -z "${HPCTORCH_TASK-}" ] ||
    hp_stop "cannot tell this rank's place in the job, because $1." \
      "Export RANK, WORLD_SIZE, LOCAL_RANK and LOCAL_WORLD_SIZE for each rank."
}

# Sets a variable that has no value yet, and notes it, so that a job which this rank submits can take it back.
hp_default() {
  eval "[ -z \"\${$1-}\" ]" || return 0
  export "$1=$2" HPCTORCH_DERIVED="${HPCTORCH_DERIVED-} $1=$2"
}

hp_hosts=${SLURM_JOB_NODELIST-} hp_job=${SLURM_JOB_ID:-0} hp_step=0 hp_step_hosts= hp_cpus=
# The ranks of mpirun also have the Slurm variables of the script that started them, so mpirun comes first.
# But a task of srun can have inherited mpirun's variables from another job. Only its parent shows that.
read -r hp_parent 2>/dev/null <"/proc/$PPID/comm" || hp_parent=
[ -n "${SLURM_STEP_TASKS_PER_NODE-}" ] && [ "$hp_parent" = slurmstepd ] && hp_other=false || hp_other=true
if $hp_other && [ -n "${OMPI_COMM_WORLD_LOCAL_SIZE-}" ]; then
  hp_rank=$OMPI_COMM_WORLD_RANK hp_size=$OMPI_COMM_WORLD_SIZE
  hp_local=$OMPI_COMM_WORLD_LOCAL_RANK hp_neighbours=$OMPI_COMM_WORLD_LOCAL_SIZE
  hp_step=$(echo "${PMIX_NAMESPACE-}" | cksum) hp_step=${hp_step%% *}
elif $hp_other && [ -n "${MPI_LOCALNRANKS-}" ]; then # MPICH's mpiexec and its relatives
  hp_rank=$PMI_RANK hp_size=$PMI_SIZE hp_local=$MPI_LOCALRANKID hp_neighbours=$MPI_LOCALNRANKS
  # Outside Slurm, the ranks have only their proxy in common.
  hp_step=$PPID
  until [ "$hp_job" != 0 ] || [ "$hp_step" -le 1 ] || grep -qs '^hydra' "/proc/$hp_step/comm"; do
    hp_step=$(sed -n 's/^PPid:\s*//p' "/proc/$hp_step/status")
  done
  [ "$hp_job" = 0 ] && [ "$hp_neighbours" = "$hp_size" ] || hp_step=0
elif $hp_other && [ -n "${MV2_COMM_WORLD_RANK-}" ]; then # MVAPICH's mpirun_rsh
  hp_rank=$MV2_COMM_WORLD_RANK hp_size=${MV2_COMM_WORLD_SIZE-}
  hp_local=${MV2_COMM_WORLD_LOCAL_RANK-} hp_neighbours=${MV2_COMM_WORLD_LOCAL_SIZE-}
  [ -n "$hp_size" ] && [ -n "$hp_local" ] && [ -n "$hp_neighbours" ] ||
    hp_stop_unless_told "mpirun_rsh has not said how many ranks there are"
elif $hp_other && [ -n "${PALS_RANKID-}" ]; then # Cray's mpiexec
  hp_rank=$PALS_RANKID hp_size=${PMI_SIZE:-${WORLD_SIZE-}}
  hp_local=${PALS_LOCAL_RANKID-} hp_neighbours=${PALS_LOCAL_SIZE:-${PMI_LOCAL_SIZE-}}
  hp_step=$(echo "${PALS_APID-}" | cksum) hp_step=${hp_step%% *}
  [ -n "$hp_size" ] && [ -n "$hp_local" ] && [ -n "$hp_neighbours" ] ||
    hp_stop_unless_told "PALS has not said how many ranks there are"
  [ -n "$hp_hosts" ] || [ -z "${PBS_NODEFILE-}" ] || read -r hp_hosts <"$PBS_NODEFILE"
elif [ -n "${SLURM_STEP_TASKS_PER_NODE-}" ]; then
  hp_rank=$SLURM_PROCID hp_size=$SLURM_STEP_NUM_TASKS hp_local=$SLURM_LOCALID
  hp_hosts=$SLURM_STEP_NODELIST hp_step_hosts=$SLURM_STEP_NODELIST hp_step=$SLURM_STEP_ID hp_cpus=${SLURM_CPUS_PER_TASK-}
  # The list reads as in 4(x3),2.
  hp_rest=$SLURM_STEP_TASKS_PER_NODE, hp_skip=$SLURM_NODEID
  while [ "$hp_skip" -ge 0 ] && [ -n "$hp_rest" ]; do
    hp_entry=${hp_rest%%,*} hp_rest=${hp_rest#*,} hp_neighbours=${hp_entry%%\(*} hp_times=1
    case $hp_entry in *x*) hp_times=${hp_entry#*x} hp_times=${hp_times%\)} ;; esac
    hp_skip=$((hp_skip - hp_times))
  done
elif [ -n "${PMI_RANK-}${PMIX_RANK-}${PMI_ID-}${ALPS_APP_PE-}${FLUX_TASK_RANK-}" ]; then
  hp_stop_unless_told "its launcher is not one that hpctorch knows"
else
  hp_rank=0 hp_size=1 hp_local=0 hp_neighbours=1 hp_step=$$
fi

# A rank of another job or step may have submitted this one. Nothing of that rank's place applies here.
hp_task="$hp_job $hp_step $hp_rank $hp_size $hp_neighbours"
if [ "${HPCTORCH_TASK:-$hp_task}" != "$hp_task" ]; then
  for hp_entry in ${HPCTORCH_DERIVED-}; do
    eval "[ \"\${${hp_entry%%=*}-}\" != \"\${hp_entry#*=}\" ]" || unset "${hp_entry%%=*}"
  done
  unset HPCTORCH_DERIVED RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE
  if [ -n "${TORCHELASTIC_RUN_ID-}" ]; then
    unset MASTER_ADDR MASTER_PORT GROUP_RANK GROUP_WORLD_SIZE ROLE_RANK ROLE_NAME ROLE_WORLD_SIZE
    unset TORCHELASTIC_RUN_ID TORCHELASTIC_USE_AGENT_STORE TORCHELASTIC_RESTART_COUNT TORCHELASTIC_MAX_RESTARTS
    unset TORCHELASTIC_ERROR_FILE
  fi
fi

# The user's own numbers stay if they describe a larger world, of which this step is a part.
if [ "${HPCTORCH_TASK-}" != "$hp_task" ] && [ "$hp_size" -gt 1 ] && [ "${WORLD_SIZE:-0}" -le "$hp_size" ] &&
  [ "${RANK:-$hp_rank} ${WORLD_SIZE:-$hp_size}" != "$hp_rank $hp_size" ]; then
  hp_stop "RANK=${RANK-} and WORLD_SIZE=${WORLD_SIZE-} are set, but the launcher has started this process as rank" \
    "$hp_rank of $hp_size. Unset them, or set them behind the wrapper, as in: hpctorch-run env RANK=0 WORLD_SIZE=1 COMMAND"
fi
export HPCTORCH_TASK="$hp_task"

# A rank that sees only some GPUs numbers those from 0.
for hp_visible in "${CUDA_VISIBLE_DEVICES-}" "${ROCR_VISIBLE_DEVICES-}"; do
  case $hp_visible in "" | -1 | NoDevFiles) continue ;; esac
  hp_gpus=1
  while [ "$hp_visible" != "${hp_visible#*,}" ]; do hp_visible=${hp_visible#*,} hp_gpus=$((hp_gpus + 1)); done
  hp_local=$((hp_local % hp_gpus))
done
hp_default RANK "$hp_rank"
hp_default WORLD_SIZE "$hp_size"
hp_default LOCAL_RANK "$hp_local"
hp_default LOCAL_WORLD_SIZE "$hp_neighbours"

if [ -n "${MASTER_ADDR-}" ]; then :
elif [ "$hp_neighbours" = "$hp_size" ]; then hp_default MASTER_ADDR 127.0.0.1
elif [ -n "$hp_hosts" ]; then
  # The first name of a list such as rack[1-2]n[07,09],gpu3.
  hp_first=
  while hp_first=$hp_first${hp_hosts%%[,[]*} hp_hosts=${hp_hosts#"${hp_hosts%%[,[]*}"}; [ "${hp_hosts#\[}" != "$hp_hosts" ]; do
    hp_hosts=${hp_hosts#\[} hp_first=$hp_first${hp_hosts%%[!0-9]*} hp_hosts=${hp_hosts#*\]}
  done
  hp_address=$hp_first${HPCTORCH_HOST_SUFFIX-}
  # A node's name in Slurm need not be a host name.
  if getent ahosts "$hp_address" >/dev/null; then :
  elif [ "${ENVIRONMENT-} $hp_step_hosts" = "BATCH ${SLURM_JOB_NODELIST-}" ]; then
    hp_address=$SLURM_LAUNCH_NODE_IPADDR # a batch script, and so its srun, runs on the first node
  elif hp_node=$(scontrol --oneliner show node "$hp_first"); then
    hp_node=${hp_node#* NodeAddr=} hp_address=${hp_node%% *}
  fi
  hp_default MASTER_ADDR "$hp_address"
fi

# Slurm may have reserved ports for this step. Otherwise the port follows from the job and the step, below the range
# that Linux hands out. 9973 is a prime, so two steps of one job differ too.
hp_port=${SLURM_STEP_RESV_PORTS-} hp_port=${hp_port##*[,-]}
hp_default MASTER_PORT "${hp_port:-$((10000 + (hp_job + hp_step % 9973 * 3163) % 9973))}"

if [ -z "${OMP_NUM_THREADS-}" ] && { [ "${1##*/}" != torchrun ] || [ -n "${PET_NPROC_PER_NODE-}" ]; }; then
  # This task's share of the node, and no more than the CPUs that it is bound to. The task's ranks share that.
  hp_bound=$(nproc) hp_cpus=${hp_cpus:-$((${SLURM_CPUS_ON_NODE:-$(nproc --all)} / hp_neighbours))}
  hp_cpus=$((hp_cpus < 1 ? 1 : hp_cpus < hp_bound ? hp_cpus : hp_bound))
  case ${PET_NPROC_PER_NODE-} in "" | 0 | *[!0-9]*) hp_ranks=1 ;; *) hp_ranks=$PET_NPROC_PER_NODE ;; esac
  hp_default OMP_NUM_THREADS $(((hp_cpus + hp_ranks - 1) / hp_ranks))
fi

# torchrun takes its options from these, and starts the ranks of one node itself.
hp_default PET_NNODES "$hp_size"
hp_default PET_NODE_RANK "$hp_rank"
hp_default PET_MASTER_PORT "$MASTER_PORT"
[ -z "${MASTER_ADDR-}" ] || hp_default PET_MASTER_ADDR "$MASTER_ADDR"

# MIOpen's database, in the home directory by default, fails with disk errors when many nodes share it.
if [ -n "${PYTORCH_ROCM_ARCH-}" ] && [ -z "${MIOPEN_USER_DB_PATH-}" ]; then
  hp_cache=/tmp/miopen-$(id -u)-$hp_job
  if mkdir -p -m 700 "$hp_cache" && [ -O "$hp_cache" ]; then
    hp_default MIOPEN_USER_DB_PATH "$hp_cache"
    hp_default MIOPEN_CUSTOM_CACHE_DIR "$hp_cache"
  fi
fi

# Under hpctorch-job, Slurm's warning is meant for Python, and must not end a shell or a launcher above it.
case ${HPCTORCH_JOB-} in "$hp_job"-*) trap '' USR1 USR2 ;; esac
