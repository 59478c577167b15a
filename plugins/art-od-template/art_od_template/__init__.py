"""The hooks. Import strings keep torch out of the way until an entry is used."""

import art_od


@art_od.hookimpl
def art_od_attacks() -> dict[str, str]:
    return {"template-dim": "art_od_template.attack:Dim"}


@art_od.hookimpl
def art_od_corruptions() -> dict[str, str]:
    return {"template-flicker": "art_od_template.corruption:flicker"}


@art_od.hookimpl
def art_od_detectors() -> dict[str, str]:
    return {"template": "art_od_template.detector:load"}
