defaults:
  - command
  - evaluation
  - _self_
  - model/base: ${model/form}
  - model: ssd300 # It chooses the backbone and the recipe, and the recipe the augmentation.
  - data: voc
  - experiment: null
  - model/form: published # fit=true makes it `fitted`.

seed: 0
checkpoint: null # Start from this trained model instead of from ImageNet weights.
fit: false # Fit the model to the training boxes. The short recipes turn it on for data=custom.

trainer:
  _target_: detector.training.settings.TrainerSettings
  batch_size: ${recipe.batch_size} # Over all GPUs and micro-batches.
  steps: null # Or epochs, or minutes. With none of them, the run sees as many images as the recipe does.
  epochs: null
  minutes: null # The whole command takes this long, scoring included.
  lr: null # The peak learning rate. null: the recipe's, scaled to the batch size.
  accumulation: 1 # Gradient accumulation: split each batch into this many micro-batches, to save memory.
  device: auto # cpu, cuda or cuda:N
  precision: auto # bf16, fp16 or fp32
  compile: auto # auto: on a GPU, if the run is long enough to win the time back.
  cuda_graphs: false # Replay each step as one CUDA graph; one GPU only.
  sync_batchnorm: auto # auto: on several GPUs whose micro-batches have under 16 images.
  deterministic: false # Bit-identical runs on a GPU, at some cost in speed.
  workers: null # Loader processes for each GPU. null: from the cores that the job has.
  log_every: 10 # steps
  eval_every: null # steps. null: up to ten times a run.
  checkpoint_every: null # steps
  checkpoint_minutes: 5
  max_minutes: null # Save and stop this long after the command started.
  profile: false # Write trace.json, and say where the time goes.

# What a recipe does not state.
recipe:
  _target_: detector.training.recipe.Recipe
  batch_size: ??? # The batch size that lr and steps are stated for.
  lr: ???
  steps: null # With both steps and epochs, the longer counts.
  epochs: null
  optimizer: sgd # or adamw, or muon
  momentum: 0.9
  usual_weight_rms: null # Muon steps the backbone in proportion to its weights, and by lr where their RMS is this.
  weight_decay: 5.0e-4
  decay_everything: false # Else only convolution weights decay.
  warmup_steps: 0 # Never more than a tenth of the run.
  warmup_power: 1.0
  schedule: step # x0.1 at each milestone; or cosine, or linear.
  milestones: [] # In the recipe's epochs, or else its steps. They stretch with the run.
  ema_decay: null # Score and save an exponential moving average (EMA) of the weights.
  clip_norm: null
  rescale_activations: false # Start conv6, conv7 and SSD's extras with outputs of RMS 1.

# What a model's file does not state.
model:
  neck:
    channels: null # Of a top-down neck between the backbone and the head. null: none.
    strides: null # Of the maps that it gives. null: model.strides.

backbone:
  weights: default # ImageNet's, downloaded; or a file; or null for random ones.
  frozen_stages: 0 # The first stages do not learn, their BatchNorm included.
  frozen_norms: false # No BatchNorm of the backbone learns.

loader:
  _target_: detector.loading.batches.TrainingBatches
  use_difficult: false
  max_background: null # The largest share of an epoch that images with no objects take. null: no limit.
  multi_scale: null
  mixup: null # The fraction of samples that are two images laid over each other.
