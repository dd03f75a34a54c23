# The attribute game: a speaker works out which attributes an unknown listener understands.
# Without --data it plays on the drawn scenes. For listeners that perceive differently from the speaker:
#   --set perception.listener_vision.backbone=resnet50
listeners: {by: random, clusters: 25, per_cluster: 100, hard_share: 0.9}
speaker: {hidden: 50, epsilon: 0.1}
policies: [epsilon_greedy, active, random_sampling, no_embedding, reactive, random, bayes]
