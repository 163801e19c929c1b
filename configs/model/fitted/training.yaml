# How `fit` trains any model. Windows bring their own changes of place and scale.
augment:
  window: null
loader:
  mosaic: 0.5
  balance: 0.5
