"""The games' rules, and their faces for other people's RL code. Importing this registers the ids."""

import pettingzoo

pettingzoo.register("aec", "refpop/referential-v0", "refpop.envs.referential:ReferentialEnv")
