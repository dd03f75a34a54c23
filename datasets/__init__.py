"""Image sets: where they come from, how they are split, decoded and cached."""
