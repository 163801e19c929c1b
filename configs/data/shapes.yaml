_target_: detector.datasets.shapes.Shapes
root: data # The set is generated into a folder here.
train_images: 1000
test_images: 200
size: 160
