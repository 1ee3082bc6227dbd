"""The generator for a task with an environment. Its completion is the rest of an episode, played turn by turn."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial

from mshep_rl.agents.chat import end_of_turn
from mshep_rl.agents.playing import Player, together
from mshep_rl.agents.replay import replay_prefix
from mshep_rl.errors import ConfigError
from mshep_rl.generation.interface import Advance, Completion, Generator, Request, Sampling, response_ids, seed_for
from mshep_rl.models import Tokenizer, prompt_ids
from mshep_rl.runtime import time_limit
from mshep_rl.tasks import Task

_TEXTS_KEPT = 4096


class Transcripts:
    """Encodes what a policy reads and writes in an episode, piece by piece, as OpenRLHF's loop does."""

    def __init__(self, task: Task, tokenizer: Tokenizer) -> None:
        self._task = task
        self._end = prompt_ids(tokenizer, end_of_turn(task, tokenizer))
        self.observation = lru_cache(_TEXTS_KEPT)(partial(prompt_ids, tokenizer))
        """Returns the ids of an opening or of feedback."""
        self._text = lru_cache(_TEXTS_KEPT)(partial(response_ids, task=task, tokenizer=tokenizer))

    def action(self, text: str, cut_off: bool = False) -> list[int]:
        """Returns the ids of an action, with the token that closes a turn unless something else ended it."""
        return self._text(text) if cut_off or self._task.stops_turn(text) else self._text(text) + self._end

    def pieces(self, texts: Sequence[str]) -> list[list[int]]:
        """Returns the ids of each of a player's texts, which are the environment's and the policy's by turns."""
        return [self.action(text) if place % 2 else self.observation(text) for place, text in enumerate(texts)]


@dataclass
class _Draw:
    """One episode under way."""

    request: Request
    number: int
    player: Player
    ids: list[int] = field(default_factory=list)
    turns: list[Completion] = field(default_factory=list)
    """The turns that were generated, and not replayed."""

    def next_request(self) -> Request:
        seed = seed_for(self.request.seed, self.number, len(self.turns))
        return Request(self.request.problem, seed=seed, ids=tuple(self.ids))

    def completion(self) -> Completion:
        episode = self.player.recorder.episode(last_turn_cut_off=self.turns[-1].cut_off)
        return Completion(
            text="".join(turn.text for turn in self.turns),
            finish="length" if episode.cut_off else "end",
            prompt_tokens=self.turns[0].prompt_tokens,
            generated_tokens=sum(turn.generated_tokens for turn in self.turns),
            episode=episode,
        )


class EpisodeGenerator:
    """A `Generator` that has another one write each turn. `max_new_tokens` limits a turn, and not an episode."""

    def __init__(self, writer: Generator, tokenizer: Tokenizer) -> None:
        self.task = writer.task
        self._writer = writer
        self._tokenizer = tokenizer
        self._transcripts = Transcripts(self.task, tokenizer)

    @time_limit.paused()
    def generate(
        self, requests: Sequence[Request], sampling: Sampling, advance: Advance = None
    ) -> list[list[Completion]]:
        if sampling.stop:
            raise ConfigError(
                "with an environment, set the task's turn_stop in place of `stop`, so that PPO has it too"
            )
        sampling = sampling.model_copy(update={"stop": self.task.turn_stop or ()})
        groups = [[self._new_draw(request, number) for number in range(request.n)] for request in requests]
        draws = [draw for group in groups for draw in group]
        try:
            self._play(draws, sampling, advance)
        finally:
            together(draw.player.close() for draw in draws)
        # A prompt that leaves no room for one turn has no completions.
        return [[draw.completion() for draw in group if draw.turns] for group in groups]

    def close(self) -> None:
        self._writer.close()

    def _new_draw(self, request: Request, number: int) -> _Draw:
        if request.row is None:
            raise ConfigError(
                "this task has an environment, so only sampling and Monte-Carlo labels can generate for it"
            )
        return _Draw(request, number, Player(self.task, request.row, self._tokenizer))

    def _play(self, draws: list[_Draw], sampling: Sampling, advance: Advance) -> None:
        """Has all the episodes take a turn at once, until each is over or has no room for another."""
        together(map(self._start, draws))
        playing = draws
        while playing:
            written = self._writer.generate([draw.next_request() for draw in playing], sampling)
            with_room = [(draw, own[0]) for draw, own in zip(playing, written, strict=True) if own]
            together(self._act(draw, turn) for draw, turn in with_room)
            going_on = [draw for draw, _ in with_room if not draw.player.recorder.is_over]
            if advance:
                advance(len(playing) - len(going_on))
            playing = going_on

    async def _start(self, draw: _Draw) -> None:
        if draw.request.replay:
            await replay_prefix(draw.player, draw.request.replay)
        else:
            await draw.player.start()
        draw.ids = [token for piece in self._transcripts.pieces(draw.player.texts) for token in piece]

    async def _act(self, draw: _Draw, turn: Completion) -> None:
        action = turn.text + turn.stop_text
        await draw.player.act(action)
        draw.turns.append(turn)
        draw.ids += self._transcripts.action(action, turn.cut_off)
        draw.ids += self._transcripts.observation(draw.player.texts[-1])
