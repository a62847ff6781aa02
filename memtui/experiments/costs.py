"""What an experiment costs, and whether it can be run at all. Asking does not load Numba."""

from memtui.core.limits import MAX_ORTHOGONAL, check_orthogonal, check_rank
from memtui.experiments.settings import Settings

# Budgets count operations, not seconds, so that a run repeats exactly on any machine.
BUDGET = 4e11  # for one store: a few seconds


def cost_of_a_memory(settings: Settings) -> float:
    stores = 1 if settings.in_use("age") is None else 8
    sizes = settings.key_dim, settings.recipe.value_dim, settings.sampling.queries
    return stores * settings.store.cost(*sizes)


def cost(settings: Settings, memories: float | None = None) -> float:
    """Roughly the operations in one trial; a second at top speed is about 10¹¹ of them."""
    memories, each = memories or settings.memories, cost_of_a_memory(settings)
    overhead = 5e7 * (1 if settings.in_use("age") is None else settings.sampling.queries)
    if settings.recipe.is_orthogonal:
        each += 30 * settings.key_dim * (min(memories, settings.key_dim) + 64)
    return overhead + settings.store.kept(int(memories)) * each * (
        1.5 if settings.sampling.top1 else 1
    )


def affordable(settings: Settings, budget: float = BUDGET) -> int:
    """The largest M whose trials fit the budget and the store's own limits."""
    most = min(settings.recipe.most_memories, settings.store.most_memories(settings.key_dim))
    if settings.recipe.is_orthogonal and settings.key_dim > MAX_ORTHOGONAL:
        most = min(most, MAX_ORTHOGONAL)
    each = max(cost(settings, 2**20) / 2**20, cost_of_a_memory(settings))
    return min(most, max(2, int(budget / settings.sampling.trials / each)))


def runnable(settings: Settings) -> Settings:
    """Refuses now what would otherwise be refused only when its turn came."""
    if settings.recipe.is_orthogonal:
        check_orthogonal(settings.memories, settings.key_dim)
    if settings.memories > settings.store.most_memories(settings.key_dim):
        check_rank(settings.memories, settings.key_dim)
    return settings
