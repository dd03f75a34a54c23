"""The games' rules, and their faces for other people's RL code. Importing this registers the ids."""

import gymnasium
import pettingzoo

pettingzoo.register("aec", "refpop/referential-v0", "refpop.envs.referential:ReferentialEnv")
pettingzoo.register("parallel", "refpop/referential-v0", "refpop.envs.referential:ParallelReferentialEnv")
for _role in ("sender", "receiver"):
    gymnasium.register(
        f"refpop/{_role.capitalize()}-v0",
        entry_point="refpop.envs.solo:SoloEnv",
        vector_entry_point="refpop.envs.solo:SoloVectorEnv",
        kwargs={"role": _role},
    )

pettingzoo.register("aec", "refpop/attribute-v0", "refpop.envs.attribute:AttributeEnv")
pettingzoo.register("parallel", "refpop/attribute-v0", "refpop.envs.attribute:ParallelAttributeEnv")
gymnasium.register(
    "refpop/AttributeSpeaker-v0",
    entry_point="refpop.envs.attribute:AttributeSpeakerEnv",
    vector_entry_point="refpop.envs.attribute:AttributeSpeakerVectorEnv",
)
