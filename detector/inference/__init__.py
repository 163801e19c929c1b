"""From raw outputs to boxes on pictures."""
