# Use: as a start on one GPU of 24 GiB with pip alone. It has not run on a GPU.
# The whole method on a 0.5B model, for one GPU of 24 GiB with no flash-attn, vLLM or nvcc. Every value is ours.
# It has not run on a GPU, so no value has been tuned. Start with --dry-run, and then --trial, which gives the time.
task: gsm8k
model: Qwen/Qwen2.5-0.5B-Instruct
data: {validation_problems: 200}

sft: {lr: 1e-5, epochs: 1, <<: &training {batch_size: 32, micro_batch_size: 4, warmup_steps: 20, max_length: 512}}
sample: {problems: 4000, n: 8, <<: &sampling {temperature: 0.7, max_new_tokens: 256, batch_size: 512}}
label: {n: 8, <<: *sampling}
prm: {lr: 1e-5, epochs: 1, <<: *training}
orm: {lr: 1e-5, epochs: 1, <<: *training}
verify: {n: 16, <<: *sampling}

ppo:
  iterations: 60
  shaping: default
  flags:
    rollout: {batch_size: 256, micro_batch_size: 8, max_new_tokens: 256, temperature: 1.0}
    data: {max_len: 512}
    # A vocabulary of 152,000 makes the logits of one row take over 1 GiB in training.
    train: {batch_size: 64, micro_batch_size: 2}
    actor: {adam: {lr: 1e-6}, num_gpus_per_node: 1}
    critic: {adam: {lr: 1e-5}, num_gpus_per_node: 1}
    ref: {num_gpus_per_node: 1}
    vllm: {num_engines: 1}
    ds: {zero_stage: 2}
  gpu_flags:  # The engine and the PRM, the critic and the actor take turns on the GPU, and wait in host memory.
    train: {colocate_all: true}
    actor: {gradient_checkpointing_enable: true}
    vllm: {gpu_memory_utilization: 0.3, enable_sleep: true, enforce_eager: true}
    ds: {enable_sleep: true}

rft: {lr: 1e-6, epochs: 1, <<: *training}
evaluate: {max_new_tokens: 256, batch_size: 512}
