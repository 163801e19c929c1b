# Needs the `slurm` extra. Every key of Hydra's submitit launcher can be set, as hydra.launcher.partition=gpu.
defaults:
  - submitit_slurm

name: detector
nodes: 1
gpus_per_node: 1
tasks_per_node: ${hydra.launcher.gpus_per_node} # One process for each GPU.
cpus_per_task: 12
timeout_min: 240
signal_delay_s: 120 # The warning comes this long before the time limit, to save and requeue.
additional_parameters:
  requeue: true
setup:
  - export SRUN_CPUS_PER_TASK=${hydra.launcher.cpus_per_task} # From Slurm 22.05, srun does not inherit it from sbatch.
  - export SLURM_KILL_BAD_EXIT=1 # When one rank fails, the others do not wait for it.
