"""What art-od itself offers, through the same hooks as any plugin."""

from art_od.core.plugins.hooks import Factories, hookimpl


@hookimpl
def art_od_attacks() -> Factories:
    return {
        "auto": "art_od.attacks.auto.white_box:Auto",
        "auto-transfer": "art_od.attacks.auto.transfer:AutoTransfer",
        "auto-patch": "art_od.attacks.auto.patch:AutoPatch",
        "auto-targeted": "art_od.attacks.auto.targeted:AutoTargeted",
        "auto-universal": "art_od.attacks.auto.universal:AutoUniversal",
        "noise": "art_od.attacks.noise:Noise",
        "sign-noise": "art_od.attacks.noise:SignNoise",
        "art-pgd": "art_od.attacks.stock:pgd",
        "art-fgsm": "art_od.attacks.stock:fgsm",
        "tog-untargeted": "art_od.attacks.papers.tog:untargeted",
        "tog-vanishing": "art_od.attacks.papers.tog:vanishing",
        "tog-fabrication": "art_od.attacks.papers.tog:fabrication",
        "tog-mislabeling": "art_od.attacks.papers.tog:mislabeling",
        "tog-universal": "art_od.attacks.papers.tog_universal:UniversalTOG",
        "dpatch": "art_od.attacks.papers.dpatch:DPatch",
        "dpattack": "art_od.attacks.papers.dpattack:DPAttack",
        "cat": "art_od.attacks.papers.cat:CAT",
        "ebad": "art_od.attacks.papers.ebad:EBAD",
        "osfd": "art_od.attacks.papers.osfd:OSFD",
        "afog": "art_od.attacks.papers.afog:AFOG",
        "dag": "art_od.attacks.papers.dag:DAG",
        "r-ap": "art_od.attacks.papers.r_ap:RAP",
        "cap": "art_od.attacks.papers.cap:CAP",
        "daedalus": "art_od.attacks.papers.daedalus:Daedalus",
        "adc": "art_od.attacks.papers.adc:ADC",
        "background-patch": "art_od.attacks.papers.background_patch:BackgroundPatch",
        "invisibility-patch": "art_od.attacks.papers.invisibility_patch:InvisibilityPatch",
        "person-patch": "art_od.attacks.papers.person_patch:PersonPatch",
        "transpatch": "art_od.attacks.papers.transpatch:TransPatch",
        "rpattack": "art_od.attacks.papers.rpattack:RPAttack",
        "apricot-patch": "art_od.attacks.papers.apricot_patch:ApricotPatch",
        "g-uap": "art_od.attacks.papers.g_uap:GUAP",
        "u-dos": "art_od.attacks.papers.u_dos:UDOS",
        "phantom-sponges": "art_od.attacks.papers.phantom_sponges:PhantomSponges",
        "uea": "art_od.attacks.papers.uea:UEA",
        "prfa": "art_od.attacks.papers.prfa:PRFA",
        "evaporate": "art_od.attacks.papers.evaporate:Evaporate",
        "rad": "art_od.attacks.papers.rad:RAD",
        "zqa": "art_od.attacks.papers.zqa:ZQA",
        "corruption": "art_od.attacks.corruption:Corruption",
        "rendering": "art_od.attacks.rendering:Rendering",
    }


@hookimpl
def art_od_detectors() -> Factories:
    return {
        "backbone": "art_od.estimators.backbones:load",
        "endpoint": "art_od.estimators.adapters.endpoint:load",
        "export": "art_od.estimators.exported.modules:load_program",
        "hf": "art_od.estimators.huggingface:load",
        "mmdet": "art_od.estimators.mmdet:load",
        "onnx": "art_od.estimators.exported.onnx:load",
        "python": "art_od.estimators.adapters.user_code:load",
        "torchscript": "art_od.estimators.exported.modules:load_torchscript",
        "torchvision": "art_od.estimators.torchvision:load",
        "tuned": "art_od.registry.trained:load_tuned",
    }


@hookimpl
def art_od_layouts() -> Factories:
    return {
        "detr": "art_od.estimators.exported.layouts.detr:Detr",
        "fastestdet": "art_od.estimators.exported.layouts.fastestdet:FastestDet",
        "nanodet": "art_od.estimators.exported.layouts.nanodet:NanoDet",
        "nanodet-plus": "art_od.estimators.exported.layouts.nanodet:NanoDetPlus",
        "picodet": "art_od.estimators.exported.layouts.picodet:PicoDet",
        "rt-detr": "art_od.estimators.exported.layouts.rt_detr:RtDetr",
        "torchvision": "art_od.estimators.exported.layouts.torchvision:Torchvision",
        "ultraface": "art_od.estimators.exported.layouts.ultraface:UltraFace",
        "yolo-end2end": "art_od.estimators.exported.layouts.yolo_end2end:YoloEndToEnd",
        "yolov5": "art_od.estimators.exported.layouts.yolov5:YoloV5",
        "yolov8": "art_od.estimators.exported.layouts.yolov8:YoloV8",
        "yolox": "art_od.estimators.exported.layouts.yolox:YoloX",
        "yunet": "art_od.estimators.exported.layouts.yunet:YuNet",
    }


@hookimpl
def art_od_defences() -> Factories:
    return {
        "feature-squeezing": "art_od.defences.transforms:feature_squeezing",
        "jpeg": "art_od.defences.transforms:jpeg",
        "spatial-smoothing": "art_od.defences.transforms:spatial_smoothing",
        "remove-patches": "art_od.registry.trained:remove_patches",
        "jedi": "art_od.defences.patches.entropy:Jedi",
        "information-distribution": "art_od.defences.patches.entropy:InformationDistribution",
        "sac": "art_od.defences.patches.sac:SegmentAndComplete",
        "feature-energy": "art_od.defences.patches.energy:FeatureEnergy",
        "colour-residual": "art_od.defences.patches.residual:ColourResidual",
        "median-smoothing": "art_od.defences.median_smoothing:MedianSmoothing",
        "object-seeker": "art_od.defences.object_seeker:ObjectSeeker",
        "context-alarm": "art_od.defences.alarms:ContextAlarm",
        "objectness-alarm": "art_od.defences.objectness:ObjectnessAlarm",
    }


@hookimpl
def art_od_corruptions() -> Factories:
    return {
        "gaussian_noise": "art_od.threats.coco_c:gaussian_noise",
        "shot_noise": "art_od.threats.coco_c:shot_noise",
        "impulse_noise": "art_od.threats.coco_c:impulse_noise",
        "defocus_blur": "art_od.threats.coco_c:defocus_blur",
        "glass_blur": "art_od.threats.coco_c:glass_blur",
        "motion_blur": "art_od.threats.coco_c:motion_blur",
        "zoom_blur": "art_od.threats.coco_c:zoom_blur",
        "snow": "art_od.threats.coco_c:snow",
        "frost": "art_od.threats.coco_c:frost",
        "fog": "art_od.threats.coco_c:fog",
        "brightness": "art_od.threats.coco_c:brightness",
        "contrast": "art_od.threats.coco_c:contrast",
        "elastic_transform": "art_od.threats.coco_c:elastic_transform",
        "pixelate": "art_od.threats.coco_c:pixelate",
        "jpeg_compression": "art_od.threats.coco_c:jpeg_compression",
        "low_light": "art_od.threats.camera:low_light",
        "rain": "art_od.threats.camera:rain",
        "glare": "art_od.threats.camera:glare",
        "soiling": "art_od.threats.camera:soiling",
        "distance": "art_od.threats.camera:distance",
    }


@hookimpl
def art_od_datasets() -> Factories:
    return {
        "apricot": "art_od.datasets.formats.apricot:load",
        "coco": "art_od.datasets.formats.coco:load",
        "cvat": "art_od.datasets.formats.cvat:load",
        "folder": "art_od.datasets.formats.folder:load",
        "hf": "art_od.datasets.formats.huggingface:load",
        "kitti": "art_od.datasets.formats.kitti:load",
        "labelme": "art_od.datasets.formats.labelme:load",
        "labelstudio": "art_od.datasets.formats.label_studio:load",
        "mot": "art_od.datasets.formats.mot:load",
        "video": "art_od.datasets.formats.video:load",
        "voc": "art_od.datasets.formats.voc:load",
        "yolo": "art_od.datasets.formats.yolo:load",
    }
