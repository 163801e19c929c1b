_target_: detector.models.backbones.cfg.CfgNet
layers: [] # `detector convert cfg=FILE` fills these in.
