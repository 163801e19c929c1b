"""SSD: priors, head, matching and the MultiBox loss."""
