_target_: detector.models.backbones.darknet.TinyNet
width: 16
weights: null
