"""Chooses what runs the model."""

import logging
from importlib import util
from pathlib import Path
from typing import Annotated, Any, Literal

import httpx
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from mshep_rl.config import Config, ProcessCount
from mshep_rl.generation.interface import PREFIX_CACHE_GIB, Generator
from mshep_rl.models import CpuDtype
from mshep_rl.tasks import Task

logger = logging.getLogger(__name__)


class Engine(Config):
    backend: Literal["auto", "transformers", "vllm", "openai"] = "auto"
    """`auto` is `openai` given a `url`, else `vllm` where there is a GPU and vLLM, else `transformers`."""
    vllm: dict[str, Any] = Field(default_factory=dict)
    """Further arguments of `vllm.LLM`."""
    url: str | None = None
    """The URL of an OpenAI-compatible server, ending in `/v1`."""
    tokenizer: str | None = None
    """The tokenizer of a served model, for its chat template. None takes the model's name."""
    key_variable: str = "OPENAI_API_KEY"
    """The environment variable that holds the server's key. The key itself is never a setting."""
    concurrency: ProcessCount = 32
    """Requests that a server is sent at once."""
    retry_seconds: PositiveFloat = 300
    """How long a server may be busy or away before the work stops."""
    timeout_seconds: Annotated[float, Field(gt=0, le=1e6)] = 600.0
    """How long a server may take over one request, which holds all the completions of one prompt."""
    cpu_dtype: CpuDtype | None = None
    """What transformers computes in on a CPU. None is the recipe's, or else float32."""
    prefix_cache_gib: NonNegativeFloat = PREFIX_CACHE_GIB
    """For transformers on a CPU: the memory for the keys and values of earlier prefixes. 0 decodes the plain way."""

    @model_validator(mode="after")
    def _a_url_goes_with_a_server(self) -> "Engine":
        if self.backend != "auto" and (self.backend == "openai") != bool(self.url):
            raise ValueError("backend=openai needs a url, and no other backend takes one")
        try:
            url = httpx.URL(self.url or "http://none")
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.userinfo or url.query:
            raise ValueError(f"the url would be saved, so it may hold no password or query: use {self.key_variable}")
        if url.scheme not in ("http", "https") or not url.host:
            raise ValueError("url has the form http://HOST:PORT/v1")
        return self

    @property
    def precision(self) -> dict[str, Any]:
        """The part that changes what is generated, by more than rounding."""
        keys = ["dtype", "kv_cache_dtype", "quantization"]
        precision = {key: self.vllm[key] for key in keys if key in self.vllm}
        if self.cpu_dtype:
            precision["cpu_dtype"] = self.cpu_dtype
        return precision

    @property
    def identity(self) -> dict[str, Any]:
        return self.precision

    @property
    def gpus(self) -> int:
        """How many GPUs one copy of the model takes."""
        return int(self.vllm.get("tensor_parallel_size", 1))

    def with_gpu_share(self, share: float) -> "Engine":
        """vLLM would take nearly all of a GPU's memory, and leave none for a second model. The user's figure holds."""
        return self.model_copy(update={"vllm": {"gpu_memory_utilization": share, **self.vllm}})


def load_generator(model: str | Path, task: Task, engine: Engine | None = None) -> Generator:
    engine = engine or Engine()
    if engine.url:
        from mshep_rl.generation.server_generator import ServerGenerator

        return ServerGenerator(str(model), task, engine)
    if engine.backend == "vllm" or (engine.backend == "auto" and _vllm_suits()):
        from mshep_rl.generation.vllm_generator import VllmGenerator

        return VllmGenerator(model, task, engine.vllm)
    from mshep_rl.generation.transformers_generator import TransformersGenerator

    return TransformersGenerator(model, task, engine.cpu_dtype, engine.prefix_cache_gib)


def _vllm_suits() -> bool:
    import torch

    if torch.cuda.is_available() and not util.find_spec("vllm"):
        logger.info("vLLM is not installed, so transformers generates on the GPU.")
    return torch.cuda.is_available() and util.find_spec("vllm") is not None
