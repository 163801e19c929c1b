# The fine-tuning suite: five small sets, with nothing but the splits typed for any one of them. Run it in a folder that
# holds them. Add fit=false for the published network, or model=yolov2 for the other detector.
common: [model=ssd300, data=custom, trainer.minutes=10, trainer.workers=0, trainer.eval_every=100000]
trials:
  BCCD: [data.root=BCCD, data.train=trainval, data.eval=test]
  aquarium: [data.root=aquarium, data.train=train, data.eval=val]
  road_signs: [data.root=road_signs, data.train=train, data.eval=val]
  hit_uav: [data.root=hit_uav, "data.train=[train,val]", data.eval=test]
  kitti_tiny: [data.root=kitti_tiny, data.train=train, data.eval=val, "data.classes=[Car,Pedestrian,Cyclist]"]
