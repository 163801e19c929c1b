"""From raw outputs to boxes on images."""
