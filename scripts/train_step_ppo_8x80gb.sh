#!/usr/bin/env bash
# Step-PPO for Mistral-7B on 8 × 80 GB: the PRM takes turns with training on all of them.
# It has not been run at full size. Its values are those of recipes/mistral-7b-gsm8k.yaml, which says whose each is, but with
# no GPU set aside for the PRM, and with room for longer prompts, since the launcher leaves none out.
# Flags that you add come last, and win.
#
# Its three checkpoints take about 520 GB, and it needs about 400 GB of host memory. --mshep.dry_run checks both.
#
#   mshep run mistral-7b-gsm8k --trial --out runs/mistral
#   mshep run mistral-7b-gsm8k --until verify --out runs/mistral
#   RUN=runs/mistral bash scripts/train_step_ppo_8x80gb.sh
set -euxo pipefail
RUN=$(realpath -m "${RUN:-runs/mistral}")

python -m mshep_rl.train_ppo_ray \
    --mshep.env gsm8k-metamath \
    --mshep.shaping default \
    --mshep.prm "${PRM:-$RUN/prm}" \
    --actor.model_name_or_path "${POLICY:-$RUN/sft}" \
    --data.prompt_dataset "${PROMPTS:-$RUN/data/sft.jsonl}" \
    --data.input_key problem \
    --data.label_key answer \
    --data.input_template $'<s>{}\n' \
    --data.max_samples 358400 \
    --data.max_len 3584 \
    --ckpt.output_dir "$RUN-step-ppo" \
    --ckpt.path "$RUN-step-ppo/checkpoints" \
    --ckpt.save_steps 50 \
    --ckpt.load_enable \
    --train.colocate_all \
    --actor.num_gpus_per_node 8 \
    --ref.num_gpus_per_node 8 \
    --critic.num_gpus_per_node 8 \
    --vllm.num_engines 8 \
    --vllm.gpu_memory_utilization 0.5 \
    --vllm.enable_sleep \
    --vllm.enforce_eager \
    --ds.zero_stage 3 \
    --ds.enable_sleep \
    --ds.packing_samples \
    --actor.gradient_checkpointing_enable \
    --rollout.batch_size 896 \
    --rollout.micro_batch_size 8 \
    --rollout.max_new_tokens 512 \
    --rollout.temperature 1.0 \
    --train.batch_size 224 \
    --train.micro_batch_size 4 \
    --actor.adam.lr 1e-7 \
    --actor.lr_scheduler cosine_with_min_lr \
    --actor.min_lr_ratio 0.1 \
    --critic.adam.lr 1e-6 \
    "$@"
