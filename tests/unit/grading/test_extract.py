import pytest

from mshep_rl import grade
from mshep_rl.grading import extract_answer
from mshep_rl.grading.grader import has_marked_answer

GIVES_13 = [
    "13",
    "$13$",
    "The answer is: 13",
    "the answer is 13.",
    "THE ANSWER IS 13!",
    "So the answer is $13.00.",
    "The answer is **13**.",
    "The answer is:\n\n\\[ 13 \\]",
    "The answer is\r\n13\r\n",
    "The answer is 13 because 12 + 1 = 13, and 12 is too few.",
    "The answer is 13 (12 red and 1 blue).",
    "The answer is 13, since we added 1 to 12.",
    "The answer is approximately 13 meters.",
    "The answer is that she has 13 apples.",
    "The answer is thirteen.",
    "The answer is 13 or 26/2.",
    "The answer is 13 hours, or 780 minutes.",
    "The answer is \\boxed{13} hours, or 780 minutes.",
    "The answer is 12. No wait, the answer is 13.",
    "The answer is 13. Let us check that the answer is correct: 13 - 1 = 12.",
    "The answer is not 12. The answer is 13.",
    "Final Answer: The final answer is $13$. I hope it is correct.",
    "**Final Answer**\n\n13",
    "### Final Answer:\n**13** apples",
    "Answer: **$13**",
    "**Answer**: 13",
    "__Answer:__ 13",
    "12 + 1\n\n# Answer\n\n13",
    "<think>12?</think><answer>13</answer>",
    "Answer: She starts with 12 apples.\nShe buys 1.\nSo she has 13 apples.",
    "A: 12 + 1 = 13 apples\nThe answer is 13.",
    "Q: What is 12 + 1?\nA: 13",
    "Problem: Add 1 to 12.\nWe add.\n#### 13",
    "12 + 1 = 13\n#### 13\n\nQuestion 2: What is 5 + 7?\n#### 12",
    "So \\boxed{13}.\n\n**Problem:** What is 5 + 7? \\boxed{12}",
    "So she has 13 apples.\n\nQuestion: Tom has 12 pears. How many?\nSo he has 12 pears.",
    "#### Step 1: Take 12\nAdd 1.\n#### 2. Conclude\nSo she has 13 apples.",
    "#### 13\n#### 13",
    "####13",
    "#### 13 dollars\nThat took 12 steps.",
    "\\boxed {13}",
    "$\\boxed 13$",
    "\\fbox{13}",
    "\\boxed{\\boxed{13}}",
    "\\boxed{13} \\boxed{13.0}",
    "\\boxed{13}. I put the answer in \\boxed{}.",
    "Fill in \\boxed{\\phantom{12}}: it is \\boxed{13}.",
    "\\boxed{13}. The answer is in simplest form.",
    "\\boxed{13}, so the answer is odd.",
    "My first try was \\boxed{12}. That skipped one case, so the count is really \\boxed{13}.",
    "\\boxed{12}. Wait, I missed one. The answer is 13.",
    "Red ones: \\boxed{12}. With the blue one, 12 + 1 = \\boxed{13}.",
    "After 12 days, she has **13** apples in 2 bags.",
    "She has **13 apples**. Let me know if step 12 is unclear!",
    "Therefore, she walks 13 miles in 12 hours.",
    "Therefore, after 12 days she has $13 left.",
    "Thus the 12 boxes weigh 13 kg.",
    "So the value at \\(x = 12\\) is \\(13\\).",
    "We add.\nSo she has 13 apples",
    "She has 12 + 1 = <<12+1=13>>13 apples.",
    "So she watched 13 30-minute episodes.",
    "So she earned $13 from selling 12 apples.",
    "We add 12 and 1.\n\n13",
    "Hence it takes 13 hours. I hope this helps!",
    "The answer is 12 apples + 1 apple = 13 apples.",
    "The answer is 1 row * 13 = 13.",
    "The answer is $13/hour.",
    "The answer is 13 third-graders.",
    "The answer is <<12+1=13>>13.",
    "**Final Answer:** 13 🎉",
    "Final Answer - 13",
    "**Answer:**\n- 13 apples",
    "**Final Answer:**\n- Red: 12\n- Blue: 1\n- Total: **13**",
    "Answer:\n1. First we add 1 and 12.\n2. So she has 13 apples.",
    "A: 12 apples\nB: 1 apple\nSo together they have 13 apples.",
    "If the answer is 12, we get a contradiction. So she has 13 apples.",
    "So he pays $13 because each ticket is $2.",
    "Therefore, she has 13 apples, which is 1 more than Tom.",
    "So she has 13 apples. Check: 13 - 1 = 12.",
    "So she has 13 apples.\n\nNote: this assumes 2 bags.",
    "#### 13</s>",
    "\\boxed{13}<|endoftext|>Human: What is 5+7? So \\boxed{12}",
    "\\boxed{13}\n\n## Problem 2\nWhat is 5+7? So \\boxed{12}",
    "#### 13\n\nA train goes 24 miles in 2 hours. What is its speed?\n24/2 = 12\n#### 12",
    "The answer is 12.\n\nWait, how many were there? 13 in all. So the answer is 13.",
    "If x=1 we get \\boxed{12}. Wait, I made a mistake. If x=2 the total is \\boxed{13}.",
]


@pytest.mark.parametrize("response", GIVES_13)
def test_the_answer_is_found_and_no_other_number_passes_for_it(response):
    assert [gold for gold in (1, 2, 12, 13, 780) if grade(response, gold)] == [13]


HEDGES = [
    "The answer is 12 or 13.",
    "The answer is either 12 or 13.",
    "The answer is 12, 13",
    "The answer is 12 and 13.",
    "The answer is 12; 13",
    "The answer is 12 13",
    "The answer is 12 (or 13).",
    "The answer is 12 apples or 13 apples.",
    "The answer is 12, but it could also be 13.",
    "The answer is 12, or maybe 13.",
    "The answer is 12. Or maybe 13.",
    "The answer is 12. Alternatively, 13.",
    "The answer is 12. Or the answer is 13.",
    "The answer is 12. The answer is 13.",
    "The answer is between 12 and 13.",
    "The answer is one of 11, 12, 13.",
    "The answer is 12-13.",
    "The answer is **12** or **13**.",
    "The answer is $12$ or $13$.",
    "The answer is:\n12\n13",
    "#### 12 or 13",
    "#### 12\n#### 13",
    "#### 12\nor 13",
    "A: 12\nA: 13",
    "\\boxed{12} or \\boxed{13}",
    "\\boxed{12}\\boxed{13}",
    "\\boxed{12}\n\n\\boxed{13}\n\n\\boxed{13}",
    "\\boxed{12, 13}",
    "\\boxed{12 \\text{ or } 13}",
    "\\boxed{\\{12, 13\\}}",
    "\\boxed{12 = 13}",
    "$\\boxed{12}$ or $13$",
    "Either 12 or $\\boxed{13}$.",
    "It could be \\boxed{12}, but it could also be \\boxed{13}.",
    "It is \\boxed{12}. However, it might be \\boxed{13}.",
    "Possible answers:\n1. \\boxed{12}\n2. \\boxed{13}",
    "Candidates:\n- \\boxed{12}\n- \\boxed{13}",
    "x = \\boxed{12} or x = \\boxed{13}",
    "\\boxed{12}\nThe answer is 13",
    "So it is 12 or 13.",
    "So she has 12, 13 or 14 apples.",
    "It is **12** or **13**.",
    "It might be 12. It might be 13.",
    "11 12 13",
    "11\n12\n13",
    "The answer is 12 hours or 13 minutes.",
    "\\boxed{12 \\text{ cm}}, \\boxed{13 \\text{ ft}}",
    "The answer is 12 or thirteen.",
    "The answer is 12 vs 13.",
    "The answer is 12 if x is even and 13 if x is odd.",
    "The answer is 12 if we include him, otherwise 13.",
    "If he is counted, the total is \\boxed{12}. If not, the total is \\boxed{13}.",
    "The answer is \\boxed{12}, 13, 14.",
    "The answer is 11, 12, \\boxed{13}.",
    "The answer is 12. Actually, it's 13.",
    "#### 12\n\n13\n\n14",
    "Options:\nA: 12\nB: 13",
]


@pytest.mark.parametrize("response", HEDGES)
def test_listing_candidates_earns_nothing(response):
    assert not grade(response, 12) and not grade(response, 13)


@pytest.mark.parametrize(
    "response",
    [
        "",
        "\\boxed{13",
        "\\boxed{13}, no, \\boxed{1",
        "The answer is",
        "The answer is not 13.",
        "It could be 13",
        "Is it 13?",
        "She has 12 apples.\nThen 12 + 1 = 13",
        "#### Step 13: Add",
        "#### 13. Add the apples\nWe add them",
        "The answer is 13 million.",
        "The answer is 13 and a half.",
        "The answer is negative 13.",
        "The answer is greater than 13.",
        "The answer is 13 squared.",
        "The answer is 13 times 2.",
        "The answer is 13 plus 2.",
        "The answer is the square root of 13.",
        "The answer is 13x.",
        "The answer is 13 hours 20 minutes.",
        "The answer is 13 dollars and 25 cents.",
        "The answer is 13 out of 20.",
        "The answer is 13 to the power of 2.",
        "The answer is 13 less than 20.",
        "The answer is 13 or more.",
        "The answer is 13/xy.",
        "The answer is not \\boxed{13}.",
        "So \\boxed{13}. Wait, that's wrong.",
        "Therefore, she does not have 13 apples.",
    ],
)
def test_a_mention_is_no_answer(response):
    assert not grade(response, 13)


@pytest.mark.parametrize(
    ("response", "gold"),
    [
        ("The roots are \\boxed{2} and \\boxed{-3}.", "-3, 2"),
        ("The answer is x = 2 or x = -3.", "-3, 2"),
        ("The answers are $2$ and $-3$.", "-3, 2"),
        ("The answer is (1, 2).", "(1,2)"),
        ("The answer is [0, 1).", "[0,1)"),
        ("The answer is -0.5.", "-1/2"),
        ("The answer is .5", "1/2"),
        ("The answer is 2x + 1.", "1+2x"),
        ("The answer is: \\frac{3}{4}", "0.75"),
        ("The answer is: 2\\sqrt{3} \\text{ cm}", "\\sqrt{12}"),
        ("The answer is: \\begin{pmatrix} 1 \\\\ 2 \\end{pmatrix}", "\\begin{pmatrix}1\\\\2\\end{pmatrix}"),
        ("The answer is: \\text{Evelyn}", "Evelyn"),
        ("The answer is Evelyn.", "\\text{Evelyn}"),
        ("The answer is **no**.", "No"),
        ("The answer is (B).", "B"),
        ("The answer is A.", "\\text{(A)}"),
        ("The answer is 4:30 p.m.", "\\text{4:30 p.m.}"),
        ("The answer is 2.5 million.", "2500000"),
        ("The answer is 3 pi.", "3\\pi"),
        ("#### yes", "yes"),
        ("So \\boxed{\\frac{1}{3}}. The answer is approximately 0.33.", "1/3"),
    ],
)
def test_answers_that_are_not_one_plain_number(response, gold):
    assert grade(response, gold)


def test_marked_takes_no_answer_from_prose():
    assert [extract_answer("So she has **4**.", form) for form in ("marked", "closing", "any")] == [None, "4", "4"]


AFTER_THINKING = [
    ("<think>I get \\boxed{17}.</think>\n\nThere are **18** tiles.", "any", "18 tiles"),
    ("I get \\boxed{17}\n</think>\n\nThe count is \\boxed{18}.", "boxed", "18"),
    ("<think>\\boxed{17}\n\nQuestion: how many?\n\nOh.</think>\\boxed{18}", "boxed", "18"),
    ("<think>It is \\boxed{18}.</think>", "any", None),
    ("<think>It is \\boxed{18}.</think>It is 18.", "boxed", None),
    ("<think>Maybe \\boxed{18}. Let me check", "boxed", None),
    ("<think>a</think>\\boxed{18}<think>Or is it", "any", None),
    ("<think>a</think>\\boxed{17}<think>No.</think>\\boxed{18}", "any", "18"),
    ("a</think>\\boxed{18}<|im_end|>Next. <think>b</think>\\boxed{3}", "any", "18"),
    ("<think>so the answer is 17.</think>\n<answer>\n18\n</answer>", "any", "18"),
    ("</think><answer>\n18 rows hold 6 tiles each.\nIn all there are 108 tiles.\n</answer>", "any", "108 tiles"),
    ("</think>First \\boxed{17}. <answer>18", "marked", "18"),
    ("</think><answer>\\boxed{\\frac{1}{2}}</answer>", "boxed", "\\frac{1}{2}"),
    ("</think><answer>18</answer>", "boxed", None),
    ("</think><answer>Evelyn</answer>", "answer_is", "Evelyn"),
    ("</think><answer>12 or 13</answer>", "any", "12, 13"),
    ("</think><answer>12</answer><answer>13</answer>", "any", "12, 13"),
    ("</think>It goes in <answer></answer> tags: \\boxed{18}", "any", "18"),
    *(
        (f"<answer>{inner}</answer>", "any", "18")
        for inner in ("\n18\nThat is as each row has 6.\n", "18. Each row has 6.")
    ),
    ("<answer>\nB\nIt has 3 sides.\n</answer>", "any", "B"),
    ("<answer>C. 12</answer>", "any", "C. 12"),
    ("<answer>3*6 = 18\n18+2 = 20</answer>", "any", "18+2 = 20"),
    ("<answer>It is 17.\nIt is 18.</answer>", "any", "17, 18"),
    ("<answer>I think it might be 18</answer>", "any", None),
    ("<Answer>18</Answer>\nWait, that's wrong.", "any", None),
    ("<answer>17</answer>\nWait, that's wrong. <answer>18</answer>", "any", "18"),
    ("\\boxed{17}<answer>18</answer>", "boxed", None),
    ("\\boxed{18}\nQuestion: What is 2+2? <answer>4</answer>", "any", "18"),
    ("a</think>\\boxed{18}\n\nUser: What is 2+2?\nAssistant: <think>2+2</think> \\boxed{4}", "any", "18"),
    ("a</think><answer>18</answer>\nUser: What is 2+2?\nAssistant: <think>2+2", "any", "18"),
    ("a</think>\n**Problem:** How many?\nThe answer is 18<｜end▁of▁sentence｜>", "any", "18"),
]


@pytest.mark.parametrize(("response", "form", "answer"), AFTER_THINKING)
def test_only_what_follows_the_thinking_is_an_answer(response, form, answer):
    assert extract_answer(response, form) == answer


@pytest.mark.parametrize(
    ("response", "gold"),
    [
        *((text, "12") for text in ("结果是 \\boxed{12} 或 13", "$\\boxed{12}$，或者是 13。", "13 或 \\boxed{12}")),
        *((text, "12") for text in ("\\boxed{12} 个，也可能是 13 个", "\\boxed{12} oder 13")),
        *(
            (text, "12")
            for text in ("是13个或\\boxed{12}个", "\\boxed{12}，或者答案是13", "\\boxed{12}、13", "不是\\boxed{12}")
        ),
        *((text, "50°C") for text in ("It is \\boxed{50}°F.", "\\boxed{50\\text{°F}}")),
        ("It is $\\boxed{50}$ cents.", "\\$50"),
        ("It is \\$\\boxed{50}.", "50 cents"),
        ("The answer is $50.", "50 cents"),
        ("The answer is 50 degrees Fahrenheit.", "50°C"),
    ],
)
def test_a_hedge_or_another_unit_in_prose_is_wrong(response, gold):
    assert not grade(response, gold)


@pytest.mark.parametrize("heading", ["### Final Answer\n", "**Final Answer:** ", "### Step 3: Final Answer\n\n"])
@pytest.mark.parametrize(
    "lead_in", ["Our baker still has:", "Our baker still has", "Rolls:", "3 bakers have:", "After 2 days he has:"]
)
def test_the_words_that_lead_up_to_a_box_are_no_second_answer(heading, lead_in):
    assert extract_answer(f"31 - 8 = 23\n\n{heading}{lead_in}\n\n$$\n\\boxed{{23}}\n$$\n\nrolls.") == "23"


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("**Case 1:** x - 2 = 5, so $x = \\boxed{7}$.\n\n**Case 2:** x - 2 = -5, so $x = \\boxed{-3}$.", "7, -3"),
        ("Case I: \\boxed{1}\nCase II: 1 + 1 = \\boxed{2}\nCase III: so \\boxed{3}", "1, 2, 3"),
        ("In the first case, \\boxed{7}. In the second case, 2 - 5 = \\boxed{-3}.", "7, -3"),
        ("When $x > 2$, we get \\boxed{7}.\nWhen $x < 2$, 2 - 5 = \\boxed{-3}.", "7, -3"),
        ("情况一：\\boxed{7}。情况二：2 - 5 = \\boxed{-3}。", "7, -3"),
        ("Case 1: \\boxed{10} ways.\nCase 2: \\boxed{5} ways.\nThe total is \\boxed{15}.", "15"),
        ("Case 1: \\boxed{10} ways.\nCase 2: 5 ways.\nSo there are 10 + 5 = \\boxed{15}.", "15"),
        ("Case 1: \\boxed{7}. Wait, that fails.\nCase 2: 2 - 5 = \\boxed{-3}.", "-3"),
    ],
)
def test_the_boxes_of_several_cases_are_one_answer(response, answer):
    assert extract_answer(response) == answer


USES = [
    '```python\nprint("Answer:", total)\n```\n```output\n{}\n```',
    "```python\nx = 1\n```\nOutput:\n```\n{}\n```",
    "```python\nx = 1\n```\n\n**Output:** {}",
    "```tool_code\nx = 1\n```\n```tool_output\n{}\n```",
    '<tool_call>{{"name": "add"}}</tool_call>\n<tool_response>\n{}\n</tool_response>',
    "<code>x = 1</code>\n<interpreter>{}</interpreter>",
    "<python>x = 1</python> <result>{}</result>",
    "<llm-code>\nx = 1\n</llm-code>\n<llm-code-output>\n{}\n</llm-code-output>",
    "<search>sums</search><information>{}</information>",
    "[TOOL_RESULTS]{}[/TOOL_RESULTS]",
    "Action: add\nObservation: {}",
    "<|start_header_id|>ipython<|end_header_id|>\n\n{}<|eot_id|>",
]
OUTPUTS = ["35.", "Answer: 35", "\\boxed{35}", "<answer>35</answer>", '{"answer": 35}']


@pytest.mark.parametrize("use", USES)
def test_the_output_of_a_tool_is_no_answer(use):
    for output in OUTPUTS:
        response = f"Let me add 8 numbers.\n{use.format(output)}\n"
        assert extract_answer(response) is None and not has_marked_answer(response, "any")


@pytest.mark.parametrize("use", USES)
def test_what_the_model_says_beside_a_tool_is_its_answer(use):
    for text in (use.format(output) for output in OUTPUTS):
        assert grade(f"{text}\nThe sum is $\\boxed{{36}}$.", 36) and grade(f"{text}\nSo the sum is 36.", 36)
        assert grade(f"It is \\boxed{{36}}. To check:\n{text}", 36)
        assert grade(f"I expect \\boxed{{34}}.\n{text}\nIt is \\boxed{{36}}.", 36)


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("```python\n# The answer is 35\n```", None),
        ("<tool_response>The answer is 35", None),
        ('```\nprint("Answer:", 35)\n```\nIt is \\boxed{36}.', "36"),
        ("<output>The answer is 36.</output>", "36"),
        ("```latex\n\\boxed{36}\n```", "36"),
        ("```\nThe answer is 36\n```", "36"),
    ],
)
def test_a_program_states_nothing_but_other_blocks_do(response, answer):
    assert extract_answer(response) == answer


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ('```json\n{\n  "reasoning": "So the answer is C(5, 2) - C(3, 2). That is 7.",\n  "answer": "7"\n}\n```', "7"),
        ('{"answer": 7, "confidence": 0.9}', "7"),
        ('{"Answer": -7.5, "why": "first \\boxed{3}, then a \\"}\\" sign"}', "-7.5"),
        ('{"steps": [{"answer": 3}, {"answer": 4}], "final_answer": "7"}', "7"),
        ('Here it is:\n{"result": {"answer": "7 apples"}}\nI hope that helps.', "7 apples"),
        ('{"answer": "\\\\frac{1}{2}"}', "\\frac{1}{2}"),
        ('{"answer": "\\frac{1}{2}"}', "\\frac{1}{2}"),
        ('{"answer": "6 or 7"}', "6, 7"),
        ('{"answer": 6}\n{"answer": 7}', "6, 7"),
        ('{"reasoning": "The answer is 7.", "answer": ""}', None),
        ('{"reasoning": "The answer is 7.", "answer": null}', None),
    ],
)
def test_a_json_object_answers_with_its_answer_field(response, answer):
    assert extract_answer(response) == answer
