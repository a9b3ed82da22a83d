"""A job from its config to its results. An `Engine` prepares its data, and a `Launcher` runs its ranks."""
