"""The CPU adapter, which runs OpenRLHF's real trainer, on real Ray and DeepSpeed, where there is no GPU.

With a GPU, nothing imports this package.
"""
