# @package _global_
# What every model starts from when fit=false.
model:
  window: null # Train on parts of images of this size, at the scale that model.size gives. null: on whole images.
  tile: null # Run an input that is larger than this in overlapping tiles.

loader:
  balance: null # Show rare classes more often, by their rarity to this power.
  mosaic: null # The fraction of samples that are put together from four images.
