"""`.npy` and `.npz` files, of raw images or of features that stand in for images."""

ARRAY_SUFFIXES = (".npy", ".npz")
