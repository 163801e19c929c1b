defaults:
  - ssd300
