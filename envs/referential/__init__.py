"""The referential game as envs: a sender describes a target, and a receiver picks it out."""
