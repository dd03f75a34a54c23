"""PPO learns to understand one agent of a finished run, and is then scored against them all.

python examples/sb3_joins_a_run.py RUN
"""

import sys

from sb3_scripted import learner

from refpop.envs.sb3 import policy_partner
from refpop.runners.saved import Run

run = Run(sys.argv[1])
teacher = run.names[0]
sight = run.features(run.names[1])
model = learner("receiver", partner=run.sender(teacher), observations=sight).learn(30_000)

scores = run.cross_play(receivers={"ppo": policy_partner(model, observations=sight)})
for sender in reversed(run.names):
    print(f"{sender} to ppo: accuracy {scores[sender, 'ppo']:.2f}")
