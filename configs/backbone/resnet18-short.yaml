# ResNet-18 without its last stage, which has three quarters of its weights. Fitting makes the cut; see tuned/.
defaults:
  - _self_
  - optional /backbone/tuned@_global_: ${oc.select:model/form,published}-resnet18-short

_target_: detector.models.backbones.timm_model.TimmBackbone
name: resnet18.tv_in1k
