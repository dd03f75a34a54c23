"""The games' rules, and their envs for other people's RL code. Importing this registers the ids."""

from refpop.envs.registration import register_ids

register_ids()
