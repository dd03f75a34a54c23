# The smallest run worth looking at: two agents, in seconds. The examples start from it.
game: {vocab_size: 20, max_length: 4}
evaluation: {distractors: 5}
train: {steps: 100, batch_size: 64, validate_every: 50}
agents: [{name: a}, {name: b}]
