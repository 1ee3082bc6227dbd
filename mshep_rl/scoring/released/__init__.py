"""Other people's reward models, which are described by the YAML files in `reward_models/`.

- `catalog` finds those files, and recognises a PRM from TRL's trainer.
- `layout` builds such a model's input.
- `heads` reads its scores.
"""
