"""Step rewards for a trainer other than OpenRLHF: from sampled token ids to one reward for each token.

python examples/other_trainer.py
"""

from transformers import AutoTokenizer

import mshep_rl

tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
problem, gold = "What is 4 * 6 - 3?", "21"

# Your trainer has these already: the ids that the policy sampled, without the prompt.
texts = ["4 * 6 = 24\n24 - 3 = 21\nThe answer is: 21", "4 * 6 = 24\n24 - 3 = 26\nThe answer is: 26"]
responses = [[*tokenizer.encode(text, add_special_tokens=False), tokenizer.eos_token_id] for text in texts]

# Give a PRM's folder or URL in place of this function.
scorer = mshep_rl.load_scorer(lambda problem, steps: [0.1 if "= 26" in step else 0.9 for step in steps])

located = [mshep_rl.locate_steps(tokenizer, ids, "line") for ids in responses]
scores = scorer.score([(problem, response.steps) for response in located])
correct = [mshep_rl.grade(response.text, gold) for response in located]
rewards = mshep_rl.token_rewards(tokenizer, responses, scores, step_rule="line", correct=correct)

print(rewards.shape)
for ids, row in zip(responses, rewards, strict=True):
    print([(tokenizer.decode(token), round(float(row[t]), 2)) for t, token in enumerate(ids) if row[t]])
