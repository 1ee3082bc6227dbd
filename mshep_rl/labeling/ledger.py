"""What labelling cost."""

from dataclasses import dataclass

from mshep_rl.generation import Completion
from mshep_rl.grading import Verdict


@dataclass
class Ledger:
    solutions: int = 0
    steps: int = 0
    completions: int = 0
    paper_completions: int = 0
    """What the paper's way needs: N for each non-final step of the distinct solutions."""
    prompt_tokens: int = 0
    generated_tokens: int = 0
    cut_off_completions: int = 0
    """They count as misses."""
    grader_timeouts: int = 0
    """They count as misses."""
    seconds: float = 0.0

    def add(self, completion: Completion, verdict: Verdict) -> None:
        self.completions += 1
        self.prompt_tokens += completion.prompt_tokens
        self.generated_tokens += completion.generated_tokens
        self.cut_off_completions += completion.cut_off
        self.grader_timeouts += verdict.reason == "timeout"
