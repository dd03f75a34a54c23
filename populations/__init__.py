"""Who plays whom, the training loop and evaluation."""
