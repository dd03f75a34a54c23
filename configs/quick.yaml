# The smallest run worth looking at: two agents and ten classes, in seconds. The examples start from it.
data: {max_classes: 10}
game: {vocab_size: 20, max_length: 4}
train: {steps: 100, batch_size: 64, validate_every: 50}
agents: [{name: a}, {name: b}]
