# The ResNet-50 inside DETR, which has been trained to detect COCO's classes. Its licence is Apache 2.0.
defaults:
  - _self_
  - optional /backbone/tuned@_global_: ${oc.select:model/form,published}-resnet50-coco

_target_: detector.models.backbones.timm_model.TimmBackbone
name: resnet50
repository: facebook/detr-resnet-50
prefix: model.backbone.conv_encoder.model.
