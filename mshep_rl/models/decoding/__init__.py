"""Token-level decoding with a transformers model, for the transformers generator and for PPO's CPU adapter.

- `plain`: decoding in padded batches, for any model and device.
- `tree`: decoding that computes each prefix once, for a model on a CPU that can be packed. It draws the same tokens.
- `prefix_cache`: the keys and values that the tree decoder keeps between calls.

Each of these modules imports torch.
"""
