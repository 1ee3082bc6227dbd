"""The CPU adapter, which runs OpenRLHF's real trainer, on real Ray and DeepSpeed, where there is no GPU.

With a GPU, nothing imports this package.

- `adapter.py` fits the flags to a CPU, and turns the adapter on.
- `stand_ins.py` replaces the modules `vllm` and `flash_attn`, and NCCL.
- `engine.py` replaces vLLM's engine with our transformers decoder.
- `strategy.py` replaces the calls to CUDA in the processes that hold a model, and speeds up the actor's forward pass.
"""
