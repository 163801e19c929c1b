# @package _global_
# What every verb shares. Hydra's own folders and logs are off: each verb writes straight into output_dir.
defaults:
  - override /hydra/job_logging: none

# null: a new folder under runs/. In a sweep, each job gets a numbered folder within it.
output_dir: null

hydra:
  output_subdir: null
  sweep:
    dir: ${output_dir}
    subdir: ${hydra.job.num}
