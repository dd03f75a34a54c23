"""One run on the processes of `torchrun`. Rank 0 is the whole program, and the others work for it."""
