# Use: as a start with a current base model, on one GPU of 40 GB. It has not run at full size.
# The whole method with a current small model, for one GPU of 40 GB or more. Every value is ours unless marked.
# It has not been run at full size, so no value has been tuned: see docs/recipes.md.
task:  # GSM8K's own form of solution. A base model needs no chat template.
  train: hub:openai/gsm8k:main:train
  test: hub:openai/gsm8k:main:test
  prompt: "{problem}\n"
  step_rule: line
  answer_form: hashes
model: Qwen/Qwen3-0.6B-Base
data: {validation_problems: 200}

sft: {lr: 1e-5, epochs: 2, <<: &training {batch_size: 32, micro_batch_size: 8, warmup_steps: 20, max_length: 1024}}
sample: {n: 15, <<: &sampling {temperature: 0.7, max_new_tokens: 384, batch_size: 1024}}  # n is the paper's.
label: {n: 8, <<: *sampling}  # n is the paper's.
prm: {lr: 1e-5, epochs: 1, <<: *training}
orm: {lr: 1e-5, epochs: 1, <<: *training}
verify: {n: 16, <<: *sampling}

ppo:
  iterations: 100
  shaping: default
  flags:
    rollout: {batch_size: 256, micro_batch_size: 8, max_new_tokens: 384, temperature: 1.0}
    data: {max_len: 768}
    train: {batch_size: 64, micro_batch_size: 4}
    actor: {adam: {lr: 1e-6}, num_gpus_per_node: 1}
    critic: {adam: {lr: 1e-5}, num_gpus_per_node: 1}
    ref: {num_gpus_per_node: 1}
    vllm: {num_engines: 1}
  gpu_flags:  # Everything takes turns on one GPU, beside the reward server.
    train: {colocate_all: true}
    actor: {gradient_checkpointing_enable: true}
    vllm: {gpu_memory_utilization: 0.4, enable_sleep: true, enforce_eager: true}
    ds: {zero_stage: 2, enable_sleep: true, packing_samples: true}

rft: {lr: 1e-6, epochs: 1, <<: *training}
evaluate: {max_new_tokens: 384, batch_size: 1024}
