"""The prompt attacks: making the prompts, asking them and judging the replies."""
