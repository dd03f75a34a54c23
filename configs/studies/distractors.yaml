# What do harder games teach? A pair trains against 1, 5 or 31 distractors, and all are tested on the hardest game.
# Without --data, they talk about the drawn scenes. With it, validation and test need 32 images each.
base:
  train: {steps: 400}
  agents:
    - {name: sender, roles: sender}
    - {name: receiver, roles: receiver}
seeds: 3
grid:
  game.distractors: [1, 5, 31]
control: 1
metrics: [test_accuracy, class_naming_accuracy, topsim, message_entropy]
