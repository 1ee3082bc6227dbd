#!/usr/bin/env bash
# ORM-PPO, the paper's baseline: the step-PPO script with another reward, so that the two differ in nothing else.
# It has not been run at full size. Flags that you add come last, and win.
#
#   mshep run mistral-7b-gsm8k --trial --out runs/mistral
#   mshep run mistral-7b-gsm8k --until verify --out runs/mistral
#   RUN=runs/mistral bash scripts/train_orm_ppo_8x80gb.sh
set -euo pipefail
RUN=$(realpath -m "${RUN:-runs/mistral}")

exec bash "$(dirname "$0")/train_step_ppo_8x80gb.sh" \
    --mshep.shaping orm \
    --mshep.prm "" \
    --mshep.orm "${ORM:-$RUN/orm}" \
    --ckpt.output_dir "$RUN-orm-ppo" \
    --ckpt.path "$RUN-orm-ppo/checkpoints" \
    "$@"
