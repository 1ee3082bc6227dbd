# Use: to check on a CPU that real text and a chat template pass every stage. Expect no gain.
# A real pretrained chat model through every stage on GSM8K, sized for two CPU cores. Every value is ours.
# GSM8K comes from the hub. For local files, add: task.train=gsm8k_train.jsonl task.test=gsm8k_test.jsonl
note: >
  A 135M model gets few GSM8K problems right, and these splits are tiny. This run shows that real text,
  a real tokenizer and a chat template pass through every stage, not that accuracy rises.
seed: 0
ignore_audit: true  # So few labels give a PRM that cannot be trusted. This is a smoke test, so it goes on to PPO.
task: gsm8k
model: HuggingFaceTB/SmolLM2-135M-Instruct

data: {train_problems: 1000, validation_problems: 8, test_problems: 16}

sft: {lr: 1e-4, batch_size: 4, steps: 40, warmup_steps: 5}

sample: {problems: 16, n: 4, temperature: 0.7, max_new_tokens: 160, batch_size: 64}

label:
  problems: 12
  n: 4
  adaptive: {skip_unsolved: false}  # This model may solve none of so few problems.
  temperature: 0.7
  max_new_tokens: 128
  batch_size: 64

prm: {lr: 5e-5, batch_size: 4, warmup_steps: 2}  # One epoch.

orm: {lr: 5e-5, batch_size: 4, warmup_steps: 2}  # One epoch.

verify: {n: 4, temperature: 0.7, max_new_tokens: 160, batch_size: 64}

ppo:
  iterations: 3
  shaping: default
  flags:
    rollout: {batch_size: 8, n_samples_per_prompt: 1, micro_batch_size: 2, max_new_tokens: 160, temperature: 0.7}
    data: {max_len: 512}
    train: {batch_size: 4, micro_batch_size: 2, max_epochs: 1}
    actor: {adam: {lr: 2e-6}, eps_clip: 0.2, loss_agg_mode: token-mean, num_gpus_per_node: 1}
    # The critic starts from the SFT model with a fresh value head, and has no warm-up alone.
    critic: {adam: {lr: 1e-5}, value_clip: 0.5, freezing_steps: -1, num_gpus_per_node: 1}
    ref: {num_gpus_per_node: 1}
    vllm: {num_engines: 1}
    ds: {zero_stage: 2}
  gpu_flags:  # Everything shares one GPU, with room left for the reward server.
    train: {colocate_all: true}
    vllm: {gpu_memory_utilization: 0.3, enforce_eager: true}

evaluate: {max_new_tokens: 160, batch_size: 64}
