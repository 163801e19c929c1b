_target_: detector.models.backbones.vgg.VGG16
