# Use: to repeat the paper's main experiment. It needs 8 × 80 GB, and has not run at full size.
# Each line says whose its values are. The other full-size recipes extend this one.
note: "The paper's greedy accuracy: SFT 77.9, RFT 79.0, ORM-PPO 81.8, step-PPO 84.1."
task: gsm8k-metamath                    # The paper's data; our prompt and step rule.
model: mistralai/Mistral-7B-v0.1        # The paper's.
reward_base: mistralai/Mistral-7B-v0.1  # The paper's, for every policy.
ranks: 8                                # Ours.
workers: 8                              # Ours.

data:
  sft_source: hub:meta-math/MetaMathQA:train  # The paper's, for SFT and for PPO's prompts.
  validation_problems: 200                    # Ours.
  skip_bad_rows: true                         # Ours. Each is reported.

sft:
  epochs: 3  # The paper's.
  lr: 5e-6   # The paper's.
  <<: &sharded  # Ours, all of these.
    batch_size: 128
    micro_batch_size: 4
    warmup_steps: 50
    max_length: 1024
    zero_stage: 3
    gradient_checkpointing: true

sample:
  n: 15       # The paper's.
  models: []  # Ours: the SFT model alone. The paper's are a 7B and a 13B model, tuned for 1 epoch on the task.
  <<: &sampling {temperature: 0.7, max_new_tokens: 512, batch_size: 1024}  # Ours.

label:
  n: 8                # The paper's.
  strategy: adaptive  # Ours. `exact` gives the paper's hard labels, for many times the completions.
  completer: null     # Ours: the SFT model. The paper's is LLemma-7B, tuned on MetaMathQA.
  <<: *sampling       # Ours.

prm:
  epochs: 1     # The paper's.
  lr: 1e-6      # The paper's.
  labels: hard  # The paper's.
  <<: *sharded  # Ours.

orm:
  epochs: 1     # The paper's.
  lr: 1e-6      # The paper's.
  <<: *sharded  # Ours.

verify:
  n: 256         # The paper's. It averages 3 draws, and judges with reward models of 34B and 70B.
  <<: *sampling  # Ours.

ppo:
  iterations: 400   # Ours: most of one pass over MetaMathQA.
  shaping: default  # Ours, with the paper's KL coefficient of 0.04. `paper` uses the raw scores, and `orm` is ORM-PPO.
  reward_gpus: 1    # Ours. It leaves 7 GPUs, among which the batch sizes divide evenly.
  flags:
    actor.adam.lr: 1e-7                     # The paper's.
    actor.lr_scheduler: cosine_with_min_lr  # The paper's.
    actor.min_lr_ratio: 0.1                 # The paper's: down to 1e-8.
    rollout.max_new_tokens: 512             # The paper's length, which we give to the response alone.
    data.max_len: 1024                      # Ours.
    critic.adam.lr: 1e-6                    # Ours.
    rollout.batch_size: 896                 # Ours.
    rollout.micro_batch_size: 8             # Ours.
    rollout.temperature: 1.0                # Ours.
    train.batch_size: 224                   # Ours.
    train.micro_batch_size: 4               # Ours.
  gpu_flags:  # Ours, all of these. The actor, the reference, the critic and vLLM take turns on 7 GPUs.
    train.colocate_all: true
    actor: {num_gpus_per_node: 7, gradient_checkpointing_enable: true}
    ref: {num_gpus_per_node: 7}
    critic: {num_gpus_per_node: 7}
    vllm: {num_engines: 7, gpu_memory_utilization: 0.5, enable_sleep: true, enforce_eager: true}
    ds: {zero_stage: 3, enable_sleep: true, packing_samples: true}

rft: {epochs: 1, lr: 1e-6, <<: *sharded}  # Ours.

evaluate: {max_new_tokens: 512, batch_size: 1024}  # Ours. Greedy decoding is the paper's.
