"""Each attack's own property, on Yolo-Fastest-xl."""

import itertools

import numpy as np
import pytest
import torch
from torchvision.ops import box_area

import art_od
from art_od import attacks
from art_od.attacks.bases.attack import Batch
from art_od.attacks.bases.constraints import LInf
from art_od.attacks.bases.loop import descend
from art_od.attacks.bases.objectives import still_found, surviving_scores
from art_od.attacks.papers.invisibility_patch import VARIATION
from art_od.attacks.papers.rad import relevance
from art_od.core.boxes import coverage
from art_od.core.draws import Draws
from art_od.datasets.sampling import example
from art_od.estimators.meter import Meter
from art_od.patches import losses, on_objects
from art_od.patches.background_layout import Layout
from art_od.run.workers.nms_load import nms_load

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fast(yolo):
    return yolo.accelerated("float32")


@pytest.fixture(scope="module")
def pairs(scenes):
    return [(torch.from_numpy(x), [art_od.Detections.from_dict(y[0])]) for x, y in scenes]


@pytest.fixture(scope="module")
def training(coco):
    return coco.select(range(73, 113))


@pytest.fixture(scope="module")
def people(coco, yolo):
    """Images with a large person: some to train on, and others with what the detector finds in them."""
    person = coco.class_names.index("person")
    chosen = [
        index
        for index, record in enumerate(coco.records)
        if (
            box_area(record.truth.without_crowds().boxes[record.truth.without_crowds().labels == person]) > 25_000
        ).any()
    ]
    held_out = [example(coco, index, yolo.class_names)[0] for index in chosen[:8]]
    large = [each[(each.labels == 0) & (box_area(each.boxes) > 25_000)] for each in (found(yolo, x) for x in held_out)]
    return coco.select(chosen[8:]), [(x, [objects]) for x, objects in zip(held_out, large, strict=True)]


def found(detector, x):
    return detector.query(x).predictions()[0].above(detector.confidence)


def kept(detector, images, pairs):
    """The summed scores of the reference objects."""
    everything = (detector.query(x).predictions()[0] for x in images)
    return sum(float(still_found(own, y[0]).sum()) for own, (_, y) in zip(everything, pairs, strict=True))


def attacked(attack, pairs):
    return [attack.generate(x, y) for x, y in pairs]


def watched(detector):
    """A black-box view of the detector, and the list of the images that it is shown."""
    meter, seen = Meter(black_box=True), []
    charge = meter.charge
    meter.charge = lambda images: seen.append(images.clone()) or charge(images)
    return detector.with_changes(meter=meter), seen


def test_dag_relabels_through_the_candidates(fast, pairs):
    clean = kept(fast, [x for x, _ in pairs], pairs)
    assert kept(fast, attacked(attacks.DAG(fast, seed=0), pairs), pairs) < 0.6 * clean


def test_background_patches_touch_no_object_and_still_lower_the_scores(fast, pairs):
    images = attacked(attacks.BackgroundPatch(fast), pairs)
    for image, (x, y) in zip(images, pairs, strict=True):
        assert not ((image != x).any(1)[0] & (coverage(y[0].boxes, x.shape[-2:]) > 0)).any()
    assert kept(fast, images, pairs) < 0.95 * kept(fast, [x for x, _ in pairs], pairs)


def test_background_patches_start_at_the_gradient_and_only_grow():
    layout, pull = Layout(torch.tensor([[10.0, 10, 60, 60]]), (200, 300)), torch.ones(200, 300)
    pull[150:160, 250:260] = 100
    layout.update(pull)
    assert layout.boxes[0] == [250, 150, 260, 160] and len(layout.boxes) == 3
    for _ in range(30):
        before = layout.mask.clone()
        layout.update(pull)
        assert (layout.mask >= before).all() and layout.mask.sum() > before.sum()
    assert not layout.mask[:70, :70].any()
    assert box_area(torch.tensor(layout.boxes)).sum() == layout.mask.sum()


@pytest.mark.long
def test_invisibility_patches_hold_under_unseen_transformations(fast, people):
    def confidence(transformations):
        values = []
        for x, y in [pair for pair in people[1] if len(pair[1][0])][:3]:
            y = [y[0][:1]]
            image = attacks.InvisibilityPatch(fast, transformations=transformations, max_iter=30, seed=0).generate(x, y)
            _, (pose,) = on_objects.centred(y[0], x, lambda width, height: (0.2 * width * height) ** 0.5)
            left, top, right, bottom = pose.corners()[[0, 2]].flatten().round().int().tolist()
            pixels, draws = image[0, :, top:bottom, left:right].clone(), Draws.seeded(1)
            image[0, :, top:bottom, left:right] = x[0, :, top:bottom, left:right]
            assert torch.equal(image, x)
            for _ in range(8):
                (candidates,) = fast.query(on_objects.pasted(x, [pixels], [VARIATION.of(pose, draws)])).candidates()
                values.append(float(on_objects.strongest_on(candidates, y[0], "product")))
        return np.mean(values)

    assert confidence(True) < confidence(False)


def test_person_patch_follows_the_box_and_beats_a_random_one(fast, people, tmp_path):
    data, held_out = people
    attack = attacks.PersonPatch(fast, size=48, epochs=12, images_per_step=2, total_variation=0, seed=0).fit(data)
    grey = torch.full((1, 3, 400, 400), 0.123)
    for width, height in ((60, 80), (240, 320)):
        image = attack.generate(grey, [{"boxes": [[20, 20, 20 + width, 20 + height]], "labels": [0]}])
        assert (image != grey).any(1).sum() == (height // 4) ** 2
    attack.save(tmp_path / "patch.safetensors")
    loaded = attacks.PersonPatch(fast, size=48, file=tmp_path / "patch.safetensors")
    trained = kept(fast, attacked(loaded, held_out), held_out)
    controls = []
    for pixels in torch.rand(5, 3, 48, 48, generator=torch.Generator().manual_seed(0)):
        loaded._learnt = {"pixels": pixels}
        controls.append(kept(fast, attacked(loaded, held_out), held_out))
    assert trained < 0.9 * min(controls), controls


def test_person_patch_penalties_do_their_work(fast, people):
    def fitted(**weights):
        options = {"size": 24, "epochs": 4, "images_per_step": 1, "total_variation": 0, "non_printability": 0} | weights
        return attacks.PersonPatch(fast, seed=0, **options).fit(people[0].select(range(4))).patch

    plain = fitted()
    penalised = fitted(total_variation=2.5, non_printability=1)
    assert losses.total_variation(penalised) < losses.total_variation(plain)
    assert losses.non_printability(penalised) < losses.non_printability(plain)


@pytest.mark.long
def test_transpatch_stores_only_a_generator_and_beats_the_untrained_one(fast, people, tmp_path):
    data, held_out = people
    attack = attacks.TransPatch(fast, size=48, epochs=4, images_per_step=2, seed=0).fit(data)
    attack.save(tmp_path / "generator.safetensors")
    loaded = attacks.TransPatch(fast, size=48).load(tmp_path / "generator.safetensors")
    assert torch.equal(loaded.patch, attack.patch)
    assert loaded.learnt.keys() == attack.painter().state_dict().keys() and "pixels" not in loaded.learnt

    def objectness(attack):
        candidates = (fast.query(x).candidates()[0] for x in attacked(attack, held_out))
        pairs = zip(candidates, held_out, strict=True)
        return sum(on_objects.strongest_on(own, y[0], "objectness").sum() for own, (_, y) in pairs)

    loaded._learnt = attack.network(attack.painter, "cpu", Draws.seeded(0)).state_dict()
    assert objectness(attack) < objectness(loaded)


@pytest.mark.long
def test_rpattack_prunes_and_still_evades(fast, people):
    x = people[1][0][0]
    y, counts = [found(fast, x)], []
    for queries in (25, 100):
        image = attacks.RPAttack(fast, preset="paper", max_iter=queries).generate(x, y)
        changed = (image != x).any(1)[0]
        assert not (changed & (coverage(y[0].boxes, x.shape[-2:]) == 0)).any()
        assert len(y[0]) and not len(found(fast, image))
        counts.append(changed.sum())
    assert counts[1] < 0.8 * counts[0]


def test_u_dos_ignores_images_in_which_nothing_scores(fast, training):
    assert not attacks.UDOS(fast, threshold=1, epochs=1).fit(training.select([0])).learnt["perturbation"].any()


def test_daedalus_floods_nms_with_small_boxes(fast, pairs):
    clean, images = [x for x, _ in pairs[:2]], attacked(attacks.Daedalus(fast), pairs[:2])
    before, after = ([nms_load(fast, (x[0] * 255).round().byte()) for x in each] for each in (clean, images))
    leaving, entering = (
        [sum(getattr(load, key) for load in each) for each in (before, after)] for key in ("leaving", "entering")
    )
    assert leaving[1] > 3 * leaving[0] and leaving[1] / entering[1] > leaving[0] / entering[0]
    fabricated = attacked(attacks.TOG(fast, mode="fabrication", seed=0), pairs[:2])
    areas = [torch.cat([box_area(found(fast, x).boxes) for x in each]).mean() for each in (images, fabricated)]
    assert areas[0] < areas[1]


def test_daedalus_at_its_own_budget_finds_a_short_change(fast, pairs):
    x, y = pairs[0]
    image = attacks.Daedalus(fast, preset="paper", max_iter=100, strength=0.01).generate(x, y)
    assert len(found(fast, image)) > len(y[0])
    assert (image - x).norm() < (attacks.Daedalus(fast).generate(x, y) - x).norm()


@pytest.mark.long
def test_adc_is_targeted_pgd_plus_a_more_plausible_scene(fast, pairs, training):
    def run(weight):
        attack = attacks.ADC(fast, context_weight=weight, target="person", seed=3).fit(training)
        images, met = [], 0
        for x, y in pairs:
            images.append(attack.generate(x, y))
            met += attack.goals[0].is_met(found(fast, images[-1]))
        return attack, images, met, sum(attack.oddness(fast.query(x).candidates()[0]) for x in images)

    (_, _, met, oddness), (plain, images, plain_met, plain_oddness) = run(1), run(0)
    assert oddness < plain_oddness and met >= plain_met - 1 and met > 0

    (x, (objects,)), goal = pairs[-1], plain.goals[0].objects
    labels = objects.labels.where((objects.boxes != goal.boxes).any(1), goal.labels)
    plan = [art_od.Detections(boxes=objects.boxes, labels=labels, scores=objects.scores)]
    inside = LInf(Batch(images=x, references=plan, generators=[]), 10 / 255)
    assert torch.equal(images[-1], descend(lambda z: fast.query(z).loss(plan), x, inside, [2 / 255] * 10))


@pytest.mark.parametrize("mode", ["vanishing", "fabrication"])
def test_adc_hides_and_creates(fast, pairs, training, mode):
    # The class that a seed draws differs between releases of torch, and twenty steps do not reach every class.
    attack = attacks.ADC(fast, mode=mode, target="parking meter", context_weight=0.1, max_iter=20, seed=0).fit(training)
    met = []
    for x, y in pairs[:3]:
        image = attack.generate(x, y)
        met.append(attack.goals[0].is_met(found(fast, image)) and not attack.goals[0].is_met(y[0]))
    assert any(met)


@pytest.mark.long
def test_evaporate_returns_the_best_particle_and_draws_nearer(fast, pairs):
    (victim, seen), (x, y) = watched(fast), pairs[0]
    image = attacks.Evaporate(victim, preset="paper", max_iter=80, particles=4, seed=0).generate(x, y)
    ranks = [(float(still_found(found(fast, each), y[0]).sum()), float((each - x).norm())) for each in seen]
    assert len(seen) == 80
    torch.testing.assert_close(image, seen[ranks.index(min(ranks))])
    assert min(ranks)[0] == 0 and min(ranks)[1] < 0.95 * min(distance for _, distance in ranks[:4])


def test_prfa_flips_halves_and_keeps_only_gains(fast, pairs):
    (victim, seen), (x, y) = watched(fast), pairs[0]
    x = (x * 255).clamp(10, 245).round() / 255
    image = attacks.PRFA(victim, max_iter=40, seed=0).generate(x, y)
    assert all(torch.allclose((each - x).abs(), torch.tensor(10 / 255), atol=1e-6) for each in seen)
    values = [float(surviving_scores(fast.query(each).predictions()[0], y[0]).sum()) for each in seen]
    torch.testing.assert_close(image, seen[values.index(min(values))])
    assert min(values) < 0.9 * values[0]
    whole, lower, upper = seen[1:4]
    assert (whole != lower).any() and torch.equal(lower != upper, (whole != lower) ^ (whole != upper))
    rows = [(whole != each).any(3).any(1)[0].nonzero().float().mean() for each in (lower, upper)]
    assert rows[0] > rows[1]


@pytest.mark.long
def test_rad_lowers_relevance_more_than_pgd_without_the_victim(fast, small_yolo, pairs):
    victim, seen = watched(small_yolo)
    ours, pgd = (
        attacked(each, pairs[:2]) for each in (attacks.RAD(victim, surrogates=[fast]), attacks.TOG(fast, seed=0))
    )
    ours_left, pgd_left = (sum(relevance(fast, x.clone().requires_grad_()) for x in each) for each in (ours, pgd))
    assert ours_left < pgd_left and not seen
    step = attacks.RAD(victim, surrogates=[fast], steps=1).generate(pairs[0][0]) - pairs[0][0]
    assert step.abs().std() > 0.5 * step.abs().mean() and not seen


def test_zqa_plans_consistently_by_its_success_matrix_and_never_asks(fast, small_yolo, pairs, training):
    victim, seen = watched(fast)
    attack = attacks.ZQA(victim, surrogates=[small_yolo], steps=3, trials=4, seed=0).fit(training)
    assert len(attack.learnt["success"].unique()) > 1
    assert not torch.equal(attack.generate(pairs[0][0]), pairs[0][0]) and not seen
    together, objects = attack.learnt["together"], max((y[0] for _, y in pairs), key=len)

    def plan(label):
        return attack.consistent_plan(objects, 0, label, torch.Generator().manual_seed(0)).labels.tolist()

    for label in together.any(1).nonzero()[:, 0].tolist():
        assert plan(label)[0] == label
        assert all(together[a, b] > 0 for a, b in itertools.combinations(set(plan(label)), 2))
    for friend in together[0].nonzero()[-2:, 0].tolist():
        attack.learnt["success"].zero_()[:, friend] = 1
        assert friend in plan(0)


def test_the_load_on_nms_is_measured_for_a_file_that_does_not_tell_its_threshold(toy, photo):
    load = nms_load(toy.with_changes(nms_threshold=None), torch.from_numpy(photo[0] * 255).round().byte())
    assert 0 < load.leaving <= load.entering
