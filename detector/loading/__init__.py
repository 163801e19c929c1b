"""From an index to batches."""

import os

# Without this, importing albumentations asks the network for its latest version.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
