_target_: detector.models.backbones.timm_model.TimmBackbone
name: resnet18.a1_in1k
