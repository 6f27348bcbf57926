"""The config's keys, and how a user's config is laid over the built-in one."""
