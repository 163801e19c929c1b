# The headline runs, in order of worth: VOC07 trainval to test, last checkpoint, one GPU.
common: [data=voc07, recipe=fast, trainer.eval_every=1000000]
trials:
  ssd300: [model=ssd300]
  ssd300-longer: [model=ssd300, trainer.epochs=240]
  yolov2-resnet50: [model=yolov2, backbone=resnet50, trainer.epochs=120]
