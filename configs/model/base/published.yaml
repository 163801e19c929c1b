# @package _global_
# What every model starts from when fit=false.
model:
  window: null # Train on parts of images of this size, at the scale that model.size gives. null: on whole images.
  tile: null # Run an input that is larger than this in overlapping tiles.
  shrinks: [] # Also look at the input shrunk by these factors, for objects that are larger than a window.
  # `image` resizes each image to model.size, and `pixels` resizes it by model.zoom. `auto` does as training did, but
  # tries both on an image whose size is unlike those of training, if the model has a zoom.
  scale: auto
  sized_by: image # Which of the two training does.
  zoom: null # The factor by which training resizes a typical image.
  zoom_range: null # The least and the greatest factor that fits a training image to model.size.
  pixel_range: null # The values that are black and white in images of over 8 bits. null: measured in training.

loader:
  balance: null # Show rare classes more often, by their rarity to this power.
  mosaic: null # The fraction of samples that are put together from four images.
  memory_share: 0 # Keep decoded images in up to this share of the memory that is free when the run starts.
