# Ten classes drawn by the seed, and two ResNet-50 agents of each kind, one for each learner.
# Run it with --data PATH, where PATH holds CUB-200-2011 or any folder of photographs.
data: {max_classes: 10}
vision: {backbone: resnet50}
game: {vocab_size: 100, max_length: 10}
evaluation: {distractors: 5}
train: {steps: 1000}
pairing: round_robin
agents:
  - {name: conv, encoder: convnet, learner: gumbel}
  - {name: conv-rl, encoder: convnet, learner: reinforce}
  - {name: proto, encoder: protopnet, learner: gumbel}
  - {name: proto-rl, encoder: protopnet, learner: reinforce}
  - {name: cw, encoder: concept_whitening, learner: gumbel}
  - {name: cw-rl, encoder: concept_whitening, learner: reinforce}
