"""The single-turn scripts in OpenRLHF's examples/scripts pass a dry run with only the README's change.

Each entry has the flags that its script sets, less the paths of its models and data, which are local here.
"""

import pytest

from mshep_rl.config import shipped
from mshep_rl.data import write_jsonl
from mshep_rl.errors import ConfigError
from mshep_rl.ppo.launcher import launch

COMMON = """--actor.model_name_or_path {policy} --data.prompt_dataset {here}/prompts.jsonl --data.apply_chat_template
    --ckpt.output_dir {here}/out --ds.param_dtype bf16 --actor.gradient_checkpointing_enable"""
HYBRID = """--train.colocate_all --ref.num_gpus_per_node 8 --actor.num_gpus_per_node 8 --ds.zero_stage 3
    --vllm.sync_backend nccl --vllm.enforce_eager --vllm.enable_sleep --ds.enable_sleep --ckpt.path {here}/ckpt
    --ckpt.save_hf"""
FILTERED = """--algo.advantage.gamma 1.0 --algo.kl.use_loss --algo.dynamic_filtering_enable
    --algo.dynamic_filtering_range 0 1 --actor.eps_clip_low_high 0.2 0.27 --ds.packing_samples
    --reward.remote_url {reward_func} --algo.advantage.is_correction_level token"""

DAPO = f"""{HYBRID} {FILTERED} --vllm.num_engines 4 --vllm.tensor_parallel_size 2 --vllm.gpu_memory_utilization 0.6
    --algo.kl.init_coef 1e-3 --algo.kl.estimator k3 --algo.advantage.estimator group_norm --ckpt.save_steps 20
    --train.micro_batch_size 8 --train.batch_size 128 --rollout.micro_batch_size 16 --rollout.batch_size 128
    --rollout.n_samples_per_prompt 8 --data.max_len 2048 --data.max_samples 20000 --actor.adam.lr 5e-7
    --data.input_key context_messages"""
PRORL = f"""{HYBRID} {FILTERED} --vllm.num_engines 8 --vllm.gpu_memory_utilization 0.75 --algo.kl.init_coef 1e-4
    --algo.kl.estimator k2 --algo.advantage.estimator reinforce_baseline --ckpt.save_steps 5 --train.batch_size 1024
    --rollout.batch_size 512 --rollout.n_samples_per_prompt 16 --train.dynamic_batch_enable --train.num_episodes 100
    --data.max_len 9216 --rollout.max_new_tokens 8192 --actor.adam.lr 1e-6 --data.input_key prompt
    --data.label_key label --eval.dataset {{here}}/prompts.jsonl --eval.steps 5 --eval.temperature 1.0
    --eval.n_samples_per_prompt 4 --algo.advantage.is_correction_mode mask
    --algo.advantage.is_correction_threshold 0.5 5.0 --train.max_tokens_per_gpu 32768
    --reward.stop_properly_penalty_coef 0.0"""
FLASH_REINFORCE = """--ckpt.load_enable --ckpt.path {here}/ckpt --ckpt.save_hf --ckpt.max_num 3 --ckpt.save_steps 50
    --reward.remote_url {reward_func} --data.input_key prompt --data.label_key label --data.max_len 9216
    --rollout.max_new_tokens 8192 --ds.packing_samples --rollout.batch_size 128 --rollout.vllm_generate_batch_size 512
    --rollout.micro_batch_size 1 --train.batch_size 128 --train.micro_batch_size 1 --train.num_episodes 1000
    --data.max_samples 128000 --train.async_enable --train.async_queue_size 8 --actor.num_gpus_per_node 1
    --vllm.num_engines 7 --vllm.gpu_memory_utilization 0.9 --ds.zero_stage 2 --algo.advantage.estimator flash_reinforce
    --algo.advantage.is_correction_level seq --algo.advantage.is_correction_gating binary_kl
    --algo.advantage.is_correction_threshold 5e-3 --actor.loss_agg_mode seq-mean-token-mean --algo.kl.init_coef 0
    --actor.adam.lr 1e-6 --actor.adam.weight_decay 0.1 --logger.tensorboard_dir {here}/runs --eval.steps -1"""
REWARD_FUNCTION = """--ref.num_gpus_per_node 2 --critic.num_gpus_per_node 2 --actor.num_gpus_per_node 2
    --vllm.num_engines 2 --vllm.tensor_parallel_size 2 --train.colocate_actor_ref --reward.remote_url {reward_func}
    --train.micro_batch_size 8 --train.batch_size 128 --rollout.micro_batch_size 16 --rollout.batch_size 1024
    --data.max_samples 100000 --data.max_len 2048 --ds.zero_stage 3 --actor.adam.lr 5e-7 --critic.adam.lr 9e-6
    --algo.kl.init_coef 0.01 --data.input_key context_messages --reward.normalize_enable --ds.packing_samples
    --ds.adam_offload --ds.attn_implementation flash_attention_2 --logger.wandb.key a-key-for-this-test"""
PREFERENCE_MODEL = f"""{HYBRID} --vllm.num_engines 4 --vllm.tensor_parallel_size 2 --vllm.gpu_memory_utilization 0.5
    --reward.model_name_or_path {{policy}} --train.batch_size 128 --rollout.batch_size 1024 --data.max_len 2048
    --actor.adam.lr 5e-7 --critic.adam.lr 9e-6 --algo.kl.init_coef 0.01 --data.input_key context_messages
    --reward.normalize_enable --ds.packing_samples --train.dynamic_batch_enable --train.max_tokens_per_gpu 16384
    --algo.advantage.is_correction_level token"""
IMAGES = f"""{HYBRID} --ref.num_gpus_per_node 4 --actor.num_gpus_per_node 4 --vllm.num_engines 4
    --vllm.gpu_memory_utilization 0.7 --algo.kl.init_coef 0 --algo.kl.use_loss --algo.kl.estimator k2
    --algo.advantage.estimator reinforce_baseline --reward.remote_url {{reward_func}} --train.batch_size 1024
    --train.micro_batch_size 1 --rollout.micro_batch_size 1 --rollout.batch_size 128 --rollout.n_samples_per_prompt 8
    --data.max_len 4096 --rollout.max_new_tokens 2048 --data.input_key prompt --data.label_key label
    --data.image_key images --data.max_images_per_prompt 1 --actor.freeze_visual_encoder
    --ds.attn_implementation eager"""


@pytest.fixture
def dry_run(wide_policy, untrained_reward_models, tmp_path, capsys):
    """A function that returns what the dry run of a script prints."""
    chat = [{"role": "user", "content": "Start 1"}]
    write_jsonl(tmp_path / "prompts.jsonl", [{"prompt": chat, "context_messages": chat, "label": "1"}] * 8)
    places = {"policy": wide_policy, "here": tmp_path, "reward_func": shipped("reward_models") / "outcome_reward.py"}

    def run(script):
        change = f"--mshep.env gsm8k --mshep.prm {untrained_reward_models['prm']} --mshep.dry_run"
        launch(f"{change} {COMMON} {script}".format(**places).split())
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("script", [DAPO, PRORL], ids=["dapo", "prorlv2"])
def test_a_colocated_script_for_8_gpus_needs_8(script, dry_run):
    said = dry_run(script)
    assert "8 (actor) = 8 GPUs" in said and "nothing is refused" in said


@pytest.mark.parametrize("script", [FLASH_REINFORCE, REWARD_FUNCTION], ids=["flash_reinforce", "with_reward_fn"])
def test_a_script_that_is_not_colocated_reserves_one_more(script, dry_run):
    said = dry_run(script)
    assert "1 (--mshep.reward_gpus) = 9 GPUs" in said and "nothing is refused" in said


def test_an_asynchronous_script_needs_none_more_once_it_is_colocated(dry_run):
    assert "1 (actor) + 7 (vllm) = 8 GPUs" in dry_run(f"{FLASH_REINFORCE} --train.colocate_all")


def test_a_script_with_a_preference_model_hears_of_all_its_changes_at_once(dry_run):
    with pytest.raises(ConfigError, match=r"(?s)2 things must be fixed.*label_key is required.*would be ignored"):
        dry_run(PREFERENCE_MODEL)
    changed = PREFERENCE_MODEL.replace("--reward.model_name_or_path {policy}", "--data.label_key label")
    assert "= 8 GPUs" in dry_run(changed)


def test_a_script_with_images_is_told_its_one_change(dry_run):
    with pytest.raises(ConfigError, match=r"^a reward model reads only text.*shaping config outcome$"):
        dry_run(IMAGES)
    assert "= 4 GPUs" in dry_run(f"{IMAGES} --mshep.shaping outcome")
