"""The sizes past which input is refused, until the key named beside each says that it is meant."""

TOKENS = 500_000
"""Of one sequence, which is held in memory whole: `data.max_length`."""

VOCABULARY = 1_000_000
"""The values of one category: its `max_vocab`."""

CLASSES = 100_000
"""Of a target: `task.max_classes`."""

PERIODS, BACKTESTS = 10_000, 1_000
"""Of a forecast's horizon, season and context; and its origins. No key raises these."""

STEPS = 10_000
"""Of a sequence's continuation. No key raises it."""

CONFIG_BYTES = 1_000_000
"""Of a config, with its YAML aliases written out: the environment variable below."""
CONFIG_BYTES_VARIABLE = "SPARKSEQ_MAX_CONFIG_BYTES"
