"""PPO learns each role against the scripted partner."""

from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

from refpop.envs.sb3 import PointerPolicy, SoloVecEnv

POLICIES = {"sender": "MlpPolicy", "receiver": PointerPolicy}


def learner(role, seed=0, **settings):
    env = SoloVecEnv(role, num_envs=512, **settings)
    return PPO(POLICIES[role], env, 3e-3, n_steps=4, batch_size=512, n_epochs=4, ent_coef=0.01, seed=seed)


def accuracy(model, role, **settings):
    env = SoloVecEnv(role, num_envs=1000, **settings)
    env.seed(0)
    return evaluate_policy(model, env, n_eval_episodes=2000)[0]


if __name__ == "__main__":
    for role in POLICIES:
        model = learner(role).learn(100_000)
        print(f"{role} accuracy {accuracy(model, role, split='test'):.2f}")
