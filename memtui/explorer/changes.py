"""Changing a setting from within a view."""

from memtui.core.number_formats import MisfitError
from memtui.errors import InputError
from memtui.experiments import wording
from memtui.experiments.settings import DEFAULTS, next_store
from memtui.explorer.state import ROWS, State
from memtui.explorer.views import view_of
from memtui.options.stepping import around


def changed(state: State, row: str, value: object) -> State:
    """A setting that is out of sight gives way, rather than block one that is in it."""
    view = view_of(state)
    if (choices := view.choices(row)) and str(ROWS[row].parse(row, value)) not in choices:
        raise InputError(f"this view's {ROWS[row].label} is one of {', '.join(choices)}.")
    try:
        return state.with_value(row, value)
    except InputError:
        unseen = {"age", "bias", "key_dim", "value_dim"} - set(view.rows(state))
        if state.settings.recipe.keys is not None:
            unseen.discard("key_dim")
        cleared = state.settings.but(**{name: DEFAULTS[name] for name in unseen})
        return state.but(settings=cleared).with_value(row, value)


def stepped(state: State, row: str, direction: int, big: bool = False) -> State:
    view, step = view_of(state), ROWS[row].step
    assert step
    if reason := view.why_fixed(state, row):
        raise InputError(reason)
    if choices := view.choices(row):
        return changed(state, row, around(choices)(view.subject(state)[row], direction, big))
    value = wording.base_beta(state.settings) if row == "beta" else state.value(row)
    if row == "age" and (value is None or (value == 0 and direction < 0)):  # "all" comes before 0
        return state.with_value(row, 0 if direction > 0 else None)
    if row == "store":
        return changed(
            state, row, next_store(state.settings.store, direction, big, *state.own_stores)
        )
    value = step(value, direction, big)
    ceiling = {
        "memories": state.settings.recipe.most_memories,
        "age": state.settings.memories - 1,
    }.get(row)
    return _first_that_fits(
        state, row, value if ceiling is None else min(value, ceiling), direction
    )


def _first_that_fits(state: State, row: str, value: object, direction: int) -> State:
    """Step on past the dimensions and formats that do not fit each other."""
    step, refusals = ROWS[row].step, {}
    assert step
    while value not in refusals:
        try:
            return changed(state, row, value)
        except MisfitError as refusal:
            refusals[value] = refusal
        value = step(value, direction, False)
    raise next(iter(refusals.values()))
