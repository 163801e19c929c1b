# What each part of recipe=fast is worth on a GPU, and YOLOv2's two presets at one budget. Tuned on train against val.
# The first trials decide the most: whether Muon wins back the time that it costs, and at what rate and batch.
common:
  - data=voc07
  - data.train=2007/train
  - data.eval=2007/val
  - trainer.epochs=30
  - trainer.eval_every=1000000
  - evaluation.report=false
trials:
  fast: [recipe=fast]
  adamw: [recipe=fast, recipe.optimizer=adamw, recipe.lr=3e-4]
  double-batch: [recipe=fast, trainer.batch_size=64]
  half-rate: [recipe=fast, recipe.lr=5e-4]
  double-rate: [recipe=fast, recipe.lr=2e-3]
  papers-matching: [recipe=fast, model.loss.priors_per_box=null]
  another-seed: [recipe=fast, seed=1]
  no-zoom-out: [recipe=fast, augment=crop]
  mosaic-for-zoom-out: [recipe=fast, augment=crop, loader.mosaic=0.5]
  mixup: [recipe=fast, loader.mixup=0.5]
  no-rescaling: [recipe=fast, recipe.rescale_activations=false]
  sgd: [recipe=fast, recipe.optimizer=sgd, recipe.lr=2e-3, recipe.weight_decay=5e-4]
  linear-decay: [recipe=fast, recipe.schedule=linear]
  no-average: [recipe=fast, recipe.ema_decay=null]
  no-object-prior: [recipe=fast, model.head.object_prior=null]
  nothing-frozen: [recipe=fast, backbone.frozen_stages=0]
  paper: [recipe=paper]
  yolov2-classic: [model=yolov2, backbone=resnet18, recipe=classic, trainer.batch_size=32]
  yolov2-darknet: [model=yolov2, backbone=resnet18, recipe=paper, trainer.batch_size=32]
  yolov2-fast: [model=yolov2, backbone=resnet18, recipe=fast]
