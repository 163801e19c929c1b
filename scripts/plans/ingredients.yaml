# What each part of recipe=fast is worth, and YOLOv2's two presets at one budget. Tuned on train against val.
common:
  - data=voc07
  - data.train=2007/train
  - data.eval=2007/val
  - trainer.epochs=30
  - trainer.eval_every=1000000
  - evaluation.report=false
trials:
  fast: [recipe=fast]
  fast-another-seed: [recipe=fast, seed=1]
  no-rescaling: [recipe=fast, recipe.rescale_activations=false]
  half-rate: [recipe=fast, recipe.lr=1.5e-4]
  double-rate: [recipe=fast, recipe.lr=6e-4]
  sgd: [recipe=fast, recipe.optimizer=sgd, recipe.lr=2e-3, recipe.weight_decay=5e-4]
  linear-decay: [recipe=fast, recipe.schedule=linear]
  no-average: [recipe=fast, recipe.ema_decay=null]
  no-object-prior: [recipe=fast, model.head.object_prior=null]
  nothing-frozen: [recipe=fast, backbone.frozen_stages=0]
  no-zoom-out: [recipe=fast, augment=crop]
  paper: [recipe=paper]
  yolov2-classic: [model=yolov2, backbone=resnet18, recipe=classic, trainer.batch_size=32]
  yolov2-darknet: [model=yolov2, backbone=resnet18, recipe=paper, trainer.batch_size=32]
  yolov2-fast: [model=yolov2, backbone=resnet18, recipe=fast]
