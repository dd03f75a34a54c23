# What lets a ProtoPNet say more than the class to a ConvNet? Run it with --data PATH, where PATH holds CUB-200-2011.
base:
  data: {max_classes: 10}
  vision: {backbone: resnet50}
  evaluation: {distractors: 5}
  train: {validate_every: 50}
  agents:
    - {name: sender, roles: sender, encoder: protopnet}
    - {name: receiver, roles: receiver, encoder: convnet}
seeds: 3
conditions:
  - {name: 10-prototypes, agents.sender.encoder.concepts: 10}
  - {name: 100-random-start, agents.sender.encoder.concepts: 100, agents.sender.encoder.start: random}
  - {name: 100-prototypes, agents.sender.encoder.concepts: 100}
  - {name: 1000-prototypes, agents.sender.encoder.concepts: 1000}
control: 100-prototypes
metrics: [test_accuracy, class_naming_accuracy, encoder_accuracy, encoder_distinct_prototypes]
