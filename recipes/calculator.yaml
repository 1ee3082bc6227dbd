# Use: to see an agent with a tool go from SFT through a PRM to PPO, on two CPU cores with no download.
# Every value is ours, and was chosen on the validation problems.
note: >
  The demonstrations' errors are planted: these margins show that the machinery works,
  and say nothing about large models.
seed: 0
jobs: 2
threads: 1
engine: {backend: transformers}
task: calculator
model: lab

data: {train_problems: 6000, validation_problems: 200}
sft: {lr: 4e-3, batch_size: 16, steps: 750, warmup_steps: 50}

# With an environment, max_new_tokens is the limit of one turn.
sample: {problems: 1000, n: 4, temperature: 0.7, max_new_tokens: 8, batch_size: 256}
label: {n: 8, temperature: 0.7, max_new_tokens: 8, batch_size: 256}

prm:
  lr: 1e-3
  batch_size: 16
  steps: 1600  # With 600, it ranks solutions worse than a vote.
  warmup_steps: 50
  until_first_bad: true
  encoding: {tag: "\n", separator: ""}
orm: null

verify: {n: 4, temperature: 0.7, max_new_tokens: 8, batch_size: 256}

ppo:
  iterations: 30
  shaping: turns-blame
  validation_problems: 0
  flags:
    rollout: {batch_size: 64, n_samples_per_prompt: 1, micro_batch_size: 32, max_new_tokens: 8, temperature: 1.0}
    data: {max_len: 112}
    train: {batch_size: 16, micro_batch_size: 16, max_epochs: 1}
    actor: {adam: {lr: 5e-4}, eps_clip: 0.2, loss_agg_mode: token-mean, num_gpus_per_node: 1}
    critic: {adam: {lr: 1e-3}, value_clip: 0.5, freezing_steps: -1, num_gpus_per_node: 1}
    ref: {num_gpus_per_node: 1}
    ds: {zero_stage: 2}
  gpu_flags:
    train: {colocate_all: true}
    vllm: {gpu_memory_utilization: 0.3, enforce_eager: true}

evaluate: {max_new_tokens: 8, batch_size: 256}
