defaults:
  - _self_
  - optional /backbone/tuned@_global_: ${oc.select:model/form,published}-mobilenetv3

_target_: detector.models.backbones.timm_model.TimmBackbone
name: mobilenetv3_large_100.ra_in1k
