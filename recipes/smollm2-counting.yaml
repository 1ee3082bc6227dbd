# Use: to see a pretrained model gain from step rewards, in under 2 hours on a CPU.
# The whole method on a pretrained model, with errors of its own, on two CPU cores. See docs/method.md.
# Every value is ours unless marked, and was chosen on the validation problems.
note: >
  The PRM learns from rollouts alone. The task is made up, and each of its steps has one right wording,
  which the PRM's likelihood readout relies on.
seed: 0
task: counting
model: HuggingFaceTB/SmolLM2-135M-Instruct
cpu_dtype: auto
engine: {backend: transformers}

data: {validation_problems: 100}

sft: {lr: 2e-4, batch_size: 4, steps: 40, warmup_steps: 2, decay_share: 0.5}  # 160 demonstrations, once each.

sample: {problems: 900, n: 6, temperature: 1.0, max_new_tokens: 56, batch_size: 128}

label:
  n: 8  # The paper's.
  temperature: 0.7
  max_new_tokens: 56
  batch_size: 128

prm:
  lr: 1e-4
  batch_size: 18
  epochs: 1
  warmup_steps: 3
  decay_share: 0.7
  checkpoint_steps: 50
  labels: hard  # The paper's.
  until_first_bad: true
  by_problem: true
  # With the paper's readout, so few labels teach this model too little to beat the vote.
  encoding: {tag: "\n", separator: "", readout: likelihood}

orm: null

verify: {n: 8, temperature: 1.0, max_new_tokens: 56, batch_size: 128}

ppo:
  iterations: 50
  shaping:
    step: {weight: 6.0, transforms: [{type: blame, at: 0.5}]}
    terminal: {outcome_weight: 1.0}
    # With no reference model and no critic, one model is in memory in place of three.
    kl: {placement: none}
    advantage: {estimator: reinforce}
  flags:
    # One pass holds all the rollouts, so that the responses to a prompt share its work.
    rollout: {batch_size: 8, n_samples_per_prompt: 4, micro_batch_size: 32, max_new_tokens: 56, temperature: 1.0}
    train: {batch_size: 32, micro_batch_size: 32, max_epochs: 1}
    actor: {adam: {lr: 4e-5}, eps_clip: 0.2, loss_agg_mode: token-mean, num_gpus_per_node: 1}
    ds: {zero_stage: 0}
  gpu_flags:  # Everything shares one GPU, with room left for the reward server.
    train: {colocate_all: true}
    vllm: {gpu_memory_utilization: 0.3, enforce_eager: true}

rft: {lr: 5e-5, batch_size: 8, warmup_steps: 2}  # For method=rft: one epoch.

evaluate: {max_new_tokens: 56, batch_size: 128}
