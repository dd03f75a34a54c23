"""Commands: config to objects, run folders, TensorBoard and the terminal."""
