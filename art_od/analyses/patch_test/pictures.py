"""What a patch test shows of its patches: where they came from, how they look, and examples."""

from dataclasses import replace

from art_od.analyses.patch_test.showing import Example
from art_od.core.identity import digest
from art_od.patches.patch import Patch
from art_od.report.charts import Picture
from art_od.report.page import Listing
from art_od.report.photographs import BeforeAndAfter, before_and_after, small_picture
from art_od.report.sentences import short_names

_ROLES = {
    "best": "Where {patch} works best",
    "worst": "Where {patch} works least",
    "control": "The control, a random patch in the place of the best",
}


def patch_digest(patch: Patch) -> str:
    """Of its pixels in 8 bits, so that saving it changes nothing."""
    return digest((255 * patch.pixels).round().byte().cpu(), patch.shape)


def about_patch(patch: Patch) -> Listing:
    training = ", ".join(f"{name} {value}" for name, value in patch.training.items() if name != "images")
    facts: dict[str, object] = {
        "Digest": patch_digest(patch),
        "Target": None if patch.hides else patch.target,
        "Hides": patch.hides,
        "Shape": f"{patch.shape}, {patch.pixels.shape[-1]} pixels wide",
        "Made on": patch.model,
        "Training": training or None,
    }
    return Listing(f"Patch: {patch.name}", facts)


def patch_picture(patch: Patch) -> Picture:
    purpose = f"hides {patch.hides}" if patch.hides else patch.target or "no target"
    return small_picture(f"{patch.name}: {purpose}", patch.picture())


def photograph_of(example: Example) -> BeforeAndAfter:
    victim = short_names([example.victim.name])[example.victim.name]
    title = f"{_ROLES[example.role].format(patch=example.patch)}: {example.image.record.path.name}, as {victim} sees it"
    jpegs = [example.clean_jpeg or example.patched_jpeg, example.patched_jpeg]
    found = [example.before, example.after]
    both = before_and_after(title, example.image.size, jpegs, found, example.victim.class_names)
    if example.clean_jpeg:
        return both
    return replace(both, panes=[replace(both.panes[1], name="Photograph")])
