#!/usr/bin/env bash
# Trains with one process for each GPU that the job is granted. From the checkout:
#   sbatch scripts/train.sbatch model=ssd300 output_dir=runs/ssd300
# sbatch's own options come first and win. More GPUs pay only with a larger batch:
#   sbatch --nodes=2 --gpus-per-node=4 scripts/train.sbatch model=ssd300 trainer.batch_size=256 ...
#SBATCH --job-name=detector
#SBATCH --nodes=1
# The recipes' batches suit one GPU. Written as --gres, this would win over a --gpus-per-node on the command line.
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-gpu=12
#SBATCH --time=04:00:00
# Two minutes before the limit the run is warned. It saves, and puts itself back in the queue.
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

nodes="${SLURM_JOB_NUM_NODES:-${SLURM_NNODES:-1}}"
IFS=, read -ra gpu_ids <<<"${SLURM_JOB_GPUS:-${CUDA_VISIBLE_DEVICES:-}}"
gpus="${SLURM_GPUS_ON_NODE:-${#gpu_ids[@]}}"
tasks=$((gpus > 0 ? gpus : ${SLURM_NTASKS_PER_NODE:-1})) # On each node.
cpus=$((${SLURM_CPUS_ON_NODE:-$tasks} / tasks))
if ((nodes > 1 && gpus > 0)); then # Other nodes may have fewer cores than this one, but not fewer than was asked for.
    cpus="${SLURM_CPUS_PER_GPU:-$cpus}"
fi

# srun would take these for requests of its own. Without them it uses all that the job has.
unset SLURM_GPUS_PER_NODE SLURM_CPUS_PER_GPU SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK
srun --kill-on-bad-exit=1 --nodes="$nodes" --ntasks=$((nodes * tasks)) --ntasks-per-node="$tasks" \
    --cpus-per-task=$((cpus > 0 ? cpus : 1)) "${PYTHON:-.venv/bin/python}" train.py "$@"
