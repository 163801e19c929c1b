_target_: detector.models.backbones.darknet.Darknet19
