"""Encoders: images to features z and, for some, concepts z'."""
