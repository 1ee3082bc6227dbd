# TEMPORARY
from mshep_rl.ppo import launcher
from mshep_rl.ppo.plan import LaunchPlan


def prepare(plan: LaunchPlan, gpu: bool) -> tuple[object, dict[str, object]]:
    args, request = launcher.prepare(plan, gpu)
    return args, {"needed": request.gpus}


# FORWARDS
from mshep_rl.ppo.checks.machine import check_install as check_install  # noqa
