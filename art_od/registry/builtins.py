"""What art-od itself offers, through the same hooks as any plugin."""

from art_od.registry.hooks import Factories, hookimpl


@hookimpl
def art_od_attacks() -> Factories:
    return {
        "auto": "art_od.attacks.auto:Auto",
        "auto-transfer": "art_od.attacks.auto_transfer:AutoTransfer",
        "noise": "art_od.attacks.noise:Noise",
        "art-pgd": "art_od.attacks.stock:pgd",
        "art-fgsm": "art_od.attacks.stock:fgsm",
        "tog-untargeted": "art_od.attacks.tog:untargeted",
        "tog-vanishing": "art_od.attacks.tog:vanishing",
        "tog-fabrication": "art_od.attacks.tog:fabrication",
        "tog-mislabeling": "art_od.attacks.tog:mislabeling",
        "tog-universal": "art_od.attacks.tog_universal:UniversalTOG",
        "dpatch": "art_od.attacks.dpatch:DPatch",
        "dpattack": "art_od.attacks.dpattack:DPAttack",
        "cat": "art_od.attacks.cat:CAT",
        "ebad": "art_od.attacks.ebad:EBAD",
        "osfd": "art_od.attacks.osfd:OSFD",
        "afog": "art_od.attacks.afog:AFOG",
        "dag": "art_od.attacks.whole_image.dag:DAG",
        "r-ap": "art_od.attacks.whole_image.r_ap:RAP",
        "cap": "art_od.attacks.whole_image.cap:CAP",
        "daedalus": "art_od.attacks.whole_image.daedalus:Daedalus",
        "adc": "art_od.attacks.whole_image.adc:ADC",
        "background-patch": "art_od.attacks.sparse.background_patch:BackgroundPatch",
        "invisibility-patch": "art_od.attacks.sparse.invisibility_patch:InvisibilityPatch",
        "person-patch": "art_od.attacks.sparse.person_patch:PersonPatch",
        "transpatch": "art_od.attacks.sparse.transpatch:TransPatch",
        "rpattack": "art_od.attacks.sparse.rpattack:RPAttack",
        "apricot-patch": "art_od.attacks.sparse.apricot_patch:ApricotPatch",
        "g-uap": "art_od.attacks.learnt.g_uap:GUAP",
        "u-dos": "art_od.attacks.learnt.u_dos:UDOS",
        "phantom-sponges": "art_od.attacks.learnt.phantom_sponges:PhantomSponges",
        "uea": "art_od.attacks.learnt.uea:UEA",
        "prfa": "art_od.attacks.black_box.prfa:PRFA",
        "evaporate": "art_od.attacks.black_box.evaporate:Evaporate",
        "rad": "art_od.attacks.black_box.rad:RAD",
        "zqa": "art_od.attacks.black_box.zqa:ZQA",
        "rendering": "art_od.attacks.black_box.rendering:Rendering",
    }


@hookimpl
def art_od_detectors() -> Factories:
    return {
        "hf": "art_od.estimators.huggingface:load",
        "mmdet": "art_od.estimators.mmdet:load",
        "python": "art_od.estimators.user_code:load",
        "torchvision": "art_od.estimators.torchvision:load",
        "tuned": "art_od.registry.trained:load_tuned",
    }


@hookimpl
def art_od_defences() -> Factories:
    return {
        "feature-squeezing": "art_od.defences.transforms:feature_squeezing",
        "jpeg": "art_od.defences.transforms:jpeg",
        "spatial-smoothing": "art_od.defences.transforms:spatial_smoothing",
        "remove-patches": "art_od.registry.trained:remove_patches",
        "median-smoothing": "art_od.defences.median_smoothing:MedianSmoothing",
        "object-seeker": "art_od.defences.object_seeker:ObjectSeeker",
        "context-alarm": "art_od.defences.alarms:ContextAlarm",
        "objectness-alarm": "art_od.defences.objectness:ObjectnessAlarm",
    }


@hookimpl
def art_od_datasets() -> Factories:
    return {
        "apricot": "art_od.datasets.apricot:load",
        "coco": "art_od.datasets.coco:load",
        "folder": "art_od.datasets.folder:load",
        "kitti": "art_od.datasets.kitti:load",
        "voc": "art_od.datasets.voc:load",
        "yolo": "art_od.datasets.yolo:load",
    }
