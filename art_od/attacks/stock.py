"""Unmodified ART attacks, sized from the context."""

from art.attacks.attack import EvasionAttack
from art.attacks.evasion import FastGradientMethod, ProjectedGradientDescent

from art_od.attacks.bases.attack import AttackContext, check_positive, check_within_range, variant
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.estimators.detector import Detector


def _pgd(
    estimator: Detector, *, context: AttackContext, eps_step: float | None = None, max_iter: int | None = None
) -> EvasionAttack:
    check_positive(eps_step=eps_step, max_iter=max_iter)
    check_within_range(estimator, eps_step=eps_step)
    count = max_iter or context.queries
    step = eps_step or context.eps / min(count, 5)
    return _alone(ProjectedGradientDescent(estimator, eps=context.eps, eps_step=step, max_iter=count, verbose=False))


def _fgsm(estimator: Detector, *, context: AttackContext) -> EvasionAttack:
    return _alone(FastGradientMethod(estimator, eps=context.eps, eps_step=context.eps))


def _alone(attack: EvasionAttack) -> EvasionAttack:
    attack.uses_surrogates = False
    return attack


pgd = variant(_pgd, AttackInfo(summary="ART's ProjectedGradientDescent", needs=("loss",)))
fgsm = variant(
    _fgsm, AttackInfo(summary="ART's FastGradientMethod", needs=("loss",), taxonomy=Taxonomy(frequency="one-shot"))
)
