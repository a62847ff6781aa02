"""An MLP's place in its model, from its name: the stack, the layer and the expert."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

_EXPERT = re.compile(r"(?:(?<=experts\.)(?:expert_)?|(?<=ffn_gate\.))(\d+)\.")
_T5_SUBLAYER = re.compile(r"(block\.\d+\.)layer\.\d+\.")
_NUMBER = re.compile(r"(?:^|(\w+)\.)(\d+)\.")
_LIST_OF_LAYERS = re.compile(r"h|blk|.*(layer|block)s?")
_ROLES = {
    "vision": r"vision|visual|image|^v\.",
    "audio": r"audio|speech|^a\.",
    "text": r"text|language",
    "decoder": r"decoder|^dec\.",
    "encoder": r"encoder|^enc\.",
}


class Place(NamedTuple):
    trunk: str  # the name before the layer's number
    layer: int
    branch: str  # and after it
    expert: int | None

    @property
    def block(self) -> str:
        return f"{self.trunk}{self.layer}."


def place_of(name: str) -> Place | None:
    """None outside the numbered layers."""
    expert = _EXPERT.search(name)
    name = _T5_SUBLAYER.sub(r"\1", _EXPERT.sub("", name))
    if not (numbers := list(_NUMBER.finditer(name))):
        return None
    # Swin numbers stages and then blocks; MobileBERT, layers and then the MLPs in each.
    layers = [number for number in numbers if _LIST_OF_LAYERS.fullmatch(number[1] or "")]
    number = layers[-1] if layers else numbers[0]
    trunk, branch = name[: number.start(2)], name[number.end() :]
    return Place(trunk, int(number[2]), branch, int(expert[1]) if expert else None)


def _own_words(name: str, among: Sequence[str]) -> list[str]:
    """The parts of a name that the others do not all share."""
    words, *others = (re.findall(r"[^.]+(?:\.\d+(?=\.))*", each) for each in (name, *among))
    return [word for word in words if not all(word in other for other in others)]


def _trunk_names(trunks: Sequence[str]) -> dict[str, str]:
    roles = {
        trunk: next((role for role, sign in _ROLES.items() if re.search(sign, trunk)), "")
        for trunk in trunks
    }
    if senses := {"vision", "audio"} & set(roles.values()):
        roles = {trunk: role or "text" for trunk, role in roles.items()}
    names = {}
    for trunk, role in roles.items():
        alike = [other for other in trunks if roles[other] == role]
        is_needed = senses or len(trunks) > 1
        names[trunk] = (
            ".".join(filter(None, [role, *_own_words(trunk, alike)])) if is_needed else ""
        )
    return names


def stack_names(places: Sequence[Place]) -> list[str | None]:
    """Names that, with the layer and the expert, tell all apart. A plain model needs none."""
    trunks = _trunk_names(list(dict.fromkeys(place.trunk for place in places)))
    crowds = defaultdict(list)
    for place in places:
        crowds[place._replace(branch="")].append(place.branch)
    names = []
    for place in places:
        is_shared = re.search("shared|shexp", place.branch)
        crowd = crowds[place._replace(branch="")]
        own = ["shared"] if is_shared else _own_words(place.branch, crowd)
        names.append(".".join(filter(None, [trunks[place.trunk], *own])))
    if any(names):
        names = [name or "main" for name in names]
    uses = Counter((name, p.layer, p.expert) for name, p in zip(names, places, strict=True))
    clashing = {name for (name, *_), count in uses.items() if count > 1}
    return [
        place.trunk + place.branch if name in clashing else name or None
        for name, place in zip(names, places, strict=True)
    ]
