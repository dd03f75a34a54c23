# heterogeneity.yaml as the paper ran it. Every agent trains a whole ResNet-50, so this needs a GPU.
base:
  recipe: paper
  data: {max_classes: 10}
  evaluation: {distractors: 5}
  train: {validate_every: 50}
  agents:
    - {name: sender, roles: sender}
    - {name: receiver, roles: receiver}
seeds: 3
grid:
  agents.sender.encoder: [convnet, concept_whitening, protopnet]
  agents.receiver.encoder: [convnet, concept_whitening, protopnet]
control: convnet-convnet
metrics: [test_accuracy, topsim, dissim, topsim_shared]
