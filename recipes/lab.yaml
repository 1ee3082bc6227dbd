# Use: to see the whole method work in minutes, on a CPU and with no download.
# The whole method from nothing, on two CPU cores, with no download. `make demo` runs this.
# Every value is ours unless marked, and was chosen on the validation problems.
note: >
  The lab's errors are planted, and voting is handicapped by design: these margins show
  that the machinery works, and say nothing about large models.
seed: 0
jobs: 2
threads: 1  # A model this small gains nothing from more.
engine: {backend: transformers}  # Its attention heads are too small for vLLM.
task: lab
model: lab

sft: {lr: 4e-3, batch_size: 16, steps: 1500, warmup_steps: 50}

# The ORM needs this many. With 6,000 problems, it may memorise them before it learns the task.
sample: {problems: 20000, n: 4, temperature: 0.7, max_new_tokens: 64, batch_size: 256}

label:
  problems: 2000
  n: 8  # The paper's.
  temperature: 0.7
  max_new_tokens: 64
  batch_size: 256

prm:
  lr: 1e-3
  batch_size: 16
  steps: 1600
  warmup_steps: 50
  labels: hard  # The paper's.
  until_first_bad: true  # Trained on all steps, a PRM this small can memorise them instead.
  encoding: {tag: "\n", separator: ""}  # The lab's vocabulary has no other tag.

orm:
  lr: 5e-4  # At the PRM's rate, it can stay at chance.
  batch_size: 16
  steps: 3500
  curriculum_share: 0.5  # On shuffled solutions, it can stay at chance for all of 5,500 steps.
  warmup_steps: 50
  every_step: true
  encoding: {tag: "\n", separator: ""}

verify: {n: 16, temperature: 0.7, max_new_tokens: 64, batch_size: 256}

ppo:
  iterations: 40
  shaping: default
  flags:
    rollout: {batch_size: 64, n_samples_per_prompt: 1, micro_batch_size: 32, max_new_tokens: 64, temperature: 1.0}
    data: {max_len: 96}
    train: {batch_size: 16, micro_batch_size: 16, max_epochs: 1}
    actor: {adam: {lr: 5e-4}, eps_clip: 0.2, loss_agg_mode: token-mean, num_gpus_per_node: 1}
    # The critic starts from the SFT model with a fresh value head, and has no warm-up alone.
    critic: {adam: {lr: 1e-3}, value_clip: 0.5, freezing_steps: -1, num_gpus_per_node: 1}
    ref: {num_gpus_per_node: 1}
    ds: {zero_stage: 2}
  gpu_flags:  # Everything shares one GPU, with room left for the reward server.
    train: {colocate_all: true}
    vllm: {gpu_memory_utilization: 0.3, enforce_eager: true}

rft: {lr: 5e-4, batch_size: 16, epochs: 2}  # For method=rft: the actor's rate, and about as many updates.

evaluate: {max_new_tokens: 64, batch_size: 256}
