# Can they talk about classes that nothing was trained on? The nine pairings, split by class.
# Run it with --data PATH, where PATH holds mini-ImageNet or any folder of many classes.
base:
  data: {split: class}
  vision: {backbone: resnet50}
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
