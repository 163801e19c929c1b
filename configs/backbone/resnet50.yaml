_target_: detector.models.backbones.timm_model.TimmBackbone
name: resnet50.a1_in1k
