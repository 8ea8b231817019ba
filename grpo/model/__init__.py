"""The model: loading, adapters, sharding, attention, log-probs, tokens and export."""
