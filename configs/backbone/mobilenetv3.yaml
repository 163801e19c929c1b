_target_: detector.models.backbones.timm_model.TimmBackbone
name: mobilenetv3_large_100.ra_in1k
