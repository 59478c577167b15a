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
    }


@hookimpl
def art_od_detectors() -> Factories:
    return {
        "hf": "art_od.estimators.huggingface:load",
        "mmdet": "art_od.estimators.mmdet:load",
        "python": "art_od.estimators.user_code:load",
        "torchvision": "art_od.estimators.torchvision:load",
    }


@hookimpl
def art_od_defences() -> Factories:
    return {
        "feature-squeezing": "art_od.defences.transforms:feature_squeezing",
        "jpeg": "art_od.defences.transforms:jpeg",
        "spatial-smoothing": "art_od.defences.transforms:spatial_smoothing",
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
