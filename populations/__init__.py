"""Games, who plays whom, the trainer and evaluation."""
