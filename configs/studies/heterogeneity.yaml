# Do agents that see alike talk better? The nine pairings of encoders, each an isolated pair, on ten classes.
# Run it with --data PATH, where PATH holds CUB-200-2011.
#   The paper's agents on our encoders:  --set recipe=paper_agents --set seeds=3 --set train.steps=1690
#   On VGG-16:                           --set vision.backbone=vgg16 --set vision.image_size=128 --set seeds=1
# heterogeneity_paper.yaml has the paper's encoders too.
base:
  data: {max_classes: 10}
  vision: {backbone: resnet50}
  evaluation: {distractors: 5}
  train: {validate_every: 50}
  agents:
    - {name: sender, roles: sender}
    - {name: receiver, roles: receiver}
seeds: 5
grid:
  agents.sender.encoder: [convnet, concept_whitening, protopnet]
  agents.receiver.encoder: [convnet, concept_whitening, protopnet]
control: convnet-convnet
metrics: [test_accuracy, topsim, dissim, topsim_shared]
