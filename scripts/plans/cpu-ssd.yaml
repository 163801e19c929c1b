# What each part of recipe=fast is worth, small enough for a CPU: MobileNetV3 at 160 pixels, VOC07 train against val.
common:
  - model=ssd300
  - backbone=mobilenetv3
  - model.size=160
  - data=voc07
  - data.train=2007/train
  - data.eval=2007/val
  - trainer.batch_size=16
  - trainer.epochs=3
  - trainer.eval_every=1000000
  - evaluation.report=false
trials:
  fast: [recipe=fast]
  another-seed: [recipe=fast, seed=1]
  papers-matching: [recipe=fast, model.loss.priors_per_box=null]
  adamw: [recipe=fast, recipe.optimizer=adamw, recipe.lr=3e-4]
  adamw-and-papers-matching: [recipe.optimizer=adamw, recipe.lr=3e-4, model.loss.priors_per_box=null]
  no-rescaling: [recipe=fast, recipe.rescale_activations=false]
  no-average: [recipe=fast, recipe.ema_decay=null]
  no-object-prior: [recipe=fast, model.head.object_prior=null]
  no-zoom-out: [recipe=fast, augment=crop]
  mosaic-for-zoom-out: [recipe=fast, augment=crop, loader.mosaic=0.5]
  mixup: [recipe=fast, loader.mixup=0.5]
