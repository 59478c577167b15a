"""The profile of an attack, by which the coordinator plans its rows and knows its stored results."""

from collections.abc import Sequence

from art.attacks.attack import EvasionAttack

from art_od.attacks.bases.attack import Attack
from art_od.attacks.corruption import Corruption
from art_od.core.batching import FIRST_BATCH
from art_od.core.devices import has_bfloat16
from art_od.core.identity import digest, source_digest
from art_od.registry.specs import Spec
from art_od.run.trials import Named
from art_od.run.workers.built_attack import BuiltAttack
from art_od.run.workers.profiles import AttackProfile


def profile_of(built: BuiltAttack) -> AttackProfile:
    trial = built.trial
    models = built.models
    is_object = isinstance(built.factory, EvasionAttack)  # It never sees the context.
    used = trial.surrogates if getattr(built.attack, "uses_surrogates", True) and not is_object else ()
    surrogate_weights = {models.profile(each).weights for each in trial.surrogates} - {None}
    surrogate_weights |= {digest(each.model.state_dict()) for each in built.own_surrogates}
    has_victims_weights = models.profile(trial.victim).weights in surrogate_weights
    with_loss = [trial.victim] if "loss" in built.info.needs else []
    if "loss" in built.info.surrogate_needs:
        with_loss += used
    batch_size = built.most_images
    if batch_size == 1:  # What attacks one image at a time is still scored in batches.
        batch_size = min(FIRST_BATCH, built.options.batch_size or FIRST_BATCH)
    return AttackProfile(
        info=built.info,
        protocol=built.protocol,
        threat=built.referee.threat,
        key=_key(built, used),
        code=_code(built, used),
        batch_size=batch_size,
        precision="bfloat16" if _uses_bfloat16(built, used) else "float32",
        surrogates=(*(each.label for each in used), *(each.name for each in built.own_surrogates)),
        victim_is_surrogate=trial.victim.undefended in trial.surrogates or has_victims_weights,
        generic_loss_of=tuple(each.label for each in with_loss if models.profile(each).has_generic_loss),
        is_loaded=getattr(built.attack, "is_loaded", False) is True,
    )


def _key(built: BuiltAttack, surrogates: Sequence[Named]) -> str:
    attack = built.attack
    settings = {name: getattr(attack, name, None) for name in attack.attack_params}
    options = getattr(built.factory, "keywords", {})
    stops_early = isinstance(attack, Attack) and attack.stops_early
    fingerprints = [built.models.profile(each).fingerprint for each in surrogates]
    surrogate_keys = [*fingerprints, *built.own_surrogates]
    return digest(type(attack), built.info.version, settings, options, stops_early, surrogate_keys)


def _code(built: BuiltAttack, surrogates: Sequence[Named]) -> str | None:
    named = built.trial.attack
    profiles = [built.models.profile(each) for each in surrogates]
    if named.spec is None or not all(each.weights and each.code for each in profiles):
        return None
    functions = [built.attack.made_by] if isinstance(built.attack, Corruption) else []
    source = source_digest([built.attack, built.factory, *functions])
    return digest(source, named.files(), [each.code for each in profiles], Spec.parse(named.spec).target)


def _uses_bfloat16(built: BuiltAttack, surrogates: Sequence[Named]) -> bool:
    if built.precision != "auto":
        return False
    if built.options.acceleration and any(has_bfloat16(each.device) for each in built.brought):
        return True
    with_gradients = surrogates if built.info.black_box else (built.trial.victim, *surrogates)
    return any(built.models.profile(each).uses_bfloat16 for each in with_gradients)
