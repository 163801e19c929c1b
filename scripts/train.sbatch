#!/usr/bin/env bash
# From the checkout:  sbatch scripts/train.sbatch model=ssd300 output_dir=runs/ssd300
# sbatch's own options come first and win:  sbatch --nodes=2 --partition=gpu scripts/train.sbatch ...
#SBATCH --job-name=detector
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=12
#SBATCH --time=04:00:00
# Two minutes before the limit the run is warned. It saves, and puts itself back in the queue.
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
srun --kill-on-bad-exit=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" "${PYTHON:-.venv/bin/python}" train.py "$@"
