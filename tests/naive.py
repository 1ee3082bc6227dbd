"""docs/rewards.md again, one token at a time, with sums in place of recurrences. It imports nothing of the package."""

import math
import statistics


def transform(spec, group):
    everything = [value for x in group for value in x]
    return [[value_of_step(spec, x, k, everything) for k in range(1, len(x) + 1)] for x in group]


def value_of_step(spec, x, k, everything):
    last, value, kind = len(x), x[k - 1], spec["type"]
    if kind == "center":
        return value + value - 1
    if kind == "log":
        return math.log(value) if value > 1e-6 else math.log(1e-6)
    if kind == "threshold":
        return -1 if value < spec.get("at", 0.5) else 1
    if kind == "clip":
        at = sum(everything) / len(everything) if spec.get("at") == "group_mean" else spec.get("at", 0.5)
        return value - at if value < at else 0
    if kind == "delta":
        return value - x[k] if k < last - 1 else value if k == last - 1 else 0
    if kind == "progress":
        return value - (x[k - 2] if k > 1 else spec.get("start", 0))
    if kind == "refund":
        return value if k < last else value - sum(x)
    if kind == "min_form":
        return value / sum(math.exp(min((value - other) / spec.get("temperature", 0.1), 600)) for other in x)
    if kind == "mean":
        return value / last
    assert kind == "pool"
    return {"min": sorted(x)[0], "last": value, "product": math.prod(x)}[spec["by"]] if k == last else 0


def blame(response, weight, outcome_weight):
    """What each token's advantage gains under `blame`."""
    if response.correct or not response.ends:
        return [0] * len(response.kl)
    charges = [weight * min(score - 0.5, 0) for score in response.scores]
    by_token = [charges[sum(end < t for end in response.ends)] for t in range(len(response.kl))]
    mean = statistics.fmean(by_token)
    return [(charge - mean) / max((max(charges) - mean) / outcome_weight, 1) for charge in by_token]


def z_scores(values):
    if len(values) < 2:
        return [0] * len(values)
    return [(value - statistics.mean(values)) / (statistics.stdev(values) + 1e-9) for value in values]


def token_rewards(config, group, clip_range):
    """Each response of the group has scores, ends, correct, answered, orm, penalty and kl (one a token)."""
    steps = [response.scores for response in group]
    for spec in config["step"]["transforms"]:
        steps = transform(spec, steps)
    steps = [[config["step"]["weight"] * value for value in x] for x in steps]
    weights = config["terminal"]
    terminals = [
        weights["outcome_weight"] * response.correct
        + weights["orm_weight"] * response.orm
        + (0 if response.answered else weights["no_answer"])
        + response.penalty
        for response in group
    ]
    if config["advantage"]["estimator"] == "group_norm" and config["advantage"].get("baseline") == "pooled":
        pooled = z_scores([value for x in steps for value in x])
        steps, terminals = [[pooled.pop(0) for _ in x] for x in steps], z_scores(terminals)
    rows = []
    for response, x, terminal in zip(group, steps, terminals, strict=True):
        row = [-config["kl"]["coef"] * kl for kl in response.kl]
        for end, reward in zip(response.ends, x, strict=True):
            row[end] += reward
        row[-1] += sorted([*clip_range, terminal])[1]
        rows.append(row)
    return rows


def group_advantages(config, group, rewards):
    """The return from each token on, minus the baseline. `rewards` are `token_rewards`, with no KL term."""
    estimator, by_step = config["advantage"]["estimator"], config["advantage"]["baseline"] == "by_step"
    totals = [sum(row) for row in rewards]
    rows = []
    for own, (response, row) in enumerate(zip(group, rewards, strict=True)):
        rows.append([])
        for t in range(len(row)):
            step = sum(end < t for end in response.ends) if by_step else 0
            ahead = [
                sum(theirs[other.ends[step - 1] + 1 if step else 0 :]) if step < max(len(other.ends), 1) else 0
                for k, (other, theirs) in enumerate(zip(group, rewards, strict=True))
                if k != own or estimator != "rloo"
            ]
            deviation = statistics.stdev(totals) + 1e-9 if estimator == "group_norm" else 1
            rows[-1].append((sum(row[t:]) - statistics.fmean(ahead)) / deviation)
    return rows


def advantages_and_returns(config, response, rewards):
    settings, length = config["advantage"], len(rewards)
    ticks = [settings["clock"] == "token" or t in response.ends for t in range(length)]
    if settings["estimator"] != "gae":
        returns = [
            sum(settings["gamma"] ** sum(ticks[t:u]) * rewards[u] for u in range(t, length)) for t in range(length)
        ]
        return returns, returns
    values, decay = [*response.values, 0], settings["gamma"] * settings["lambda"]
    deltas = [rewards[t] + settings["gamma"] ** ticks[t] * values[t + 1] - values[t] for t in range(length)]
    advantages = [sum(decay ** sum(ticks[t:u]) * deltas[u] for u in range(t, length)) for t in range(length)]
    return advantages, [advantage + value for advantage, value in zip(advantages, response.values, strict=True)]


def whiten(rows, mode):
    everything = [value for row in rows for value in row]
    mean = 0 if mode == "none" else statistics.fmean(everything)
    spread = max(statistics.pstdev(everything), 1e-4) if mode == "full" else 1
    return [[(value - mean) / spread for value in row] for row in rows]
