# Do more concepts make better talk? ProtoPNets with 10, 100 and 1,000 prototypes on each side.
# Run it with --data PATH, where PATH holds CUB-200-2011.
base:
  data: {max_classes: 10}
  vision: {backbone: resnet50}
  game: {variable_length: false}
  evaluation: {distractors: 5}
  train: {validate_every: 50}
  agents:
    - {name: sender, roles: sender, encoder: protopnet}
    - {name: receiver, roles: receiver, encoder: protopnet}
seeds: 3
grid:
  agents.sender.encoder.concepts: [10, 100, 1000]
  agents.receiver.encoder.concepts: [10, 100, 1000]
control: 100-100
metrics: [test_accuracy, encoder_accuracy, encoder_distinct_prototypes]
