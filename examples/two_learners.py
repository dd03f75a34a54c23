"""Two small REINFORCE learners invent a language, 512 games at a time."""

import torch
from torch.distributions import Categorical

from refpop.envs.referential.batched import TwoLearnerEnv

torch.manual_seed(0)
env = TwoLearnerEnv(512, vocab_size=10, max_length=3, variable_length=False)
sender = torch.nn.Linear(22, 3 * 10)  # from the target's 22 attributes to 3 symbols, each one of 10
receiver = torch.nn.Linear(3 * 10, 22)  # from the one-hot message to a weight for each attribute
optimiser = torch.optim.Adam([*sender.parameters(), *receiver.parameters()], lr=0.05)
targets = env.reset(seed=0)
for _ in range(400):
    symbols = Categorical(logits=sender(torch.from_numpy(targets)).view(-1, 3, 10))
    seen = env.send(message := symbols.sample())
    wanted = receiver(torch.eye(10)[seen["message"]].flatten(1))
    positions = Categorical(logits=(torch.from_numpy(seen["candidates"]) * wanted[:, None]).sum(-1))
    targets, rewards = env.choose(choice := positions.sample())
    log_probability = symbols.log_prob(message).sum(1) + positions.log_prob(choice)
    optimiser.zero_grad()
    (torch.from_numpy(rewards.mean() - rewards) * log_probability).mean().backward()
    optimiser.step()
print(f"chance 0.17, accuracy {rewards.mean():.2f}")
