"""Your own RL code on the batched env: a linear REINFORCE sender learns the scripted receiver's code."""

import gymnasium
import torch

import refpop.envs  # noqa: F401

env = gymnasium.make_vec("refpop/Sender-v0", num_envs=512)
policy = torch.nn.Linear(env.single_observation_space.shape[0], 3 * 10)  # 3 symbols, each one of 10
optimiser = torch.optim.Adam(policy.parameters(), lr=0.05)
observations, _ = env.reset(seed=0)
for _ in range(300):
    symbols = torch.distributions.Categorical(logits=policy(torch.from_numpy(observations)).view(-1, 3, 10))
    messages = symbols.sample()
    observations, rewards, *_ = env.step(messages.numpy())
    optimiser.zero_grad()
    (torch.from_numpy(rewards.mean() - rewards) * symbols.log_prob(messages).sum(1)).mean().backward()
    optimiser.step()
print(f"accuracy {rewards.mean():.2f}")
