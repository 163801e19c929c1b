# recipe=finetune against AdamW and the paper's matching, on two small sets, train against val. Run it in a folder that
# holds BCCD, and `farm` from: python scripts/voc_subset.py VOCdevkit/VOC2007 farm cow horse sheep
common: [data=custom, fit=false, data.train=train, data.eval=val, trainer.eval_every=1000000, evaluation.report=false]
trials:
  bccd-resnet18:
    [data.root=BCCD, backbone=resnet18, trainer.steps=150]
  bccd-resnet18-adamw:
    [data.root=BCCD, backbone=resnet18, trainer.steps=150, recipe.optimizer=adamw, recipe.lr=2e-4, model.loss.priors_per_box=null]
  farm-resnet18:
    [data.root=farm, backbone=resnet18, model.size=224, trainer.steps=200]
  farm-resnet18-adamw:
    [data.root=farm, backbone=resnet18, model.size=224, trainer.steps=200, recipe.optimizer=adamw, recipe.lr=2e-4, model.loss.priors_per_box=null]
  farm-vgg16:
    [data.root=farm, model.size=160, trainer.steps=120]
  farm-vgg16-adamw:
    [data.root=farm, model.size=160, trainer.steps=120, recipe.optimizer=adamw, recipe.lr=2e-4, model.loss.priors_per_box=null]
  farm-yolov2:
    [data.root=farm, model=yolov2, backbone=resnet18, model.size=224, model.head.channels=256, trainer.steps=200]
  farm-yolov2-adamw:
    [data.root=farm, model=yolov2, backbone=resnet18, model.size=224, model.head.channels=256, trainer.steps=200, recipe.optimizer=adamw, recipe.lr=2e-4]
