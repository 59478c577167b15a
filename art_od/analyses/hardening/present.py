"""The proof of a hardening as JSON, a table and a conclusion."""

from typing import Any

from art_od.analyses.comparison import sentences
from art_od.analyses.comparison.present import difference_json
from art_od.analyses.hardening.measure import Proof, WonBack
from art_od.metrics.estimate import Estimate, interval_of, value_of
from art_od.report.cells import Cell, between, number, significant
from art_od.report.sentences import Conclusion, counted, labelled, listed, percent
from art_od.report.table import Table


def proof_json(proof: Proof) -> dict[str, Any]:
    pair = proof.decision.pairing.all_pairs[0]
    return {
        "sturdier": proof.is_sturdier,
        "victim_sha256": pair.new.victim_sha256,
        "original_sha256": pair.old.victim_sha256,
        "images": len(pair.images),
        "keep": proof.keep,
        "confidence": proof.confidence,
        "accuracy_kept": {
            name.replace(" ", "_").lower(): _json(each.estimate) for name, each in proof.accuracy.items()
        },
        "breaking_point_gain": _json(proof.breaking_point.difference.change) if proof.breaking_point else None,
        "won_back": [
            {"corruptions": each.corruptions, "trained": each.is_trained, **_json(each.share), "real": each.gain.passes}
            for each in proof.won_back
        ],
        "differences": [difference_json(each) for each in proof.decision.judged],
    }


def _json(found: Estimate | None) -> dict[str, Any]:
    return {"figure": value_of(found), "interval": interval_of(found)}


def proof_table(proof: Proof) -> Table:
    def line(name: str, found: Estimate | None, **form: Any) -> list[Cell]:
        return [name, number(value_of(found), **form), between(interval_of(found), **form)]

    lines = [line(f"Clean {name} kept %", each.estimate) for name, each in proof.accuracy.items()]
    if proof.breaking_point:
        lines.append(line("Breaking point, as a multiple", proof.breaking_point.difference.change, form=significant))
    lines += [line(f"Loss won back %, under {_which(each)}", each.share) for each in proof.won_back]
    title = labelled("The hardened file against its original", [proof.decision.pairing.all_pairs[0].old.labels])
    return Table(
        title, ["Figure", "Value", "95 % interval"], lines, note=f"Recall and precision are at {proof.confidence:g}."
    )


def conclusion(proof: Proof) -> Conclusion:
    images = counted(len(proof.decision.pairing.all_pairs[0].images), "image")
    shares = [f"{percent(each.estimate.value)} of the {name}" for name, each in proof.accuracy.items() if each.estimate]
    found = [_headline(proof)]
    if shares:
        found.append(f"On clean images it keeps {listed(shares)}.")
    if proof.breaking_point:
        own = proof.breaking_point.difference
        points = f"from {number(own.old, significant)} to {number(own.new, significant)}"
        found.append(
            f"Its breaking point goes {points}{_chance(proof.breaking_point.direction in ('better', 'worse'))}."
        )
    for each in proof.won_back:
        if each.share:
            share = f"it wins back {percent(each.share.value)} of the loss{_chance(each.gain.passes)}"
            found.append(f"Under {_which(each)} ({listed(each.corruptions)}), {share}.")
    doubts = sentences.cautions(proof.decision)
    if proof.breaking_point:
        doubts.append("A larger change than the breaking point still breaks it, so this does not make it safe.")
    return Conclusion(
        found=found,
        sure=[f"The figures are of the written file, on {images} that neither trained nor chose its weights."],
        doubts=doubts,
        advice=[_advice(proof)],
    )


def _headline(proof: Proof) -> str:
    if proof.is_wrecked:
        return f"The file is shown to keep less than {proof.keep:g} % of its clean accuracy, so it has been removed."
    if proof.lacking:
        return (
            f"No gain is claimed, since these images do not show {proof.keep:g} % of its {listed(proof.lacking)} kept."
        )
    if proof.is_sturdier:
        return "The hardened file is really sturdier than its original."
    return "These images do not show a real gain."


def _advice(proof: Proof) -> str:
    if proof.is_sturdier:
        return "Run `art-od verify` on the new file before you deploy it."
    if proof.lacking:
        return "Train on more images, or test on more with `--test-images`."
    return "Test on more images with `--test-images`, or train for more `--steps`."


def _which(own: WonBack) -> str:
    return "corruptions that it trained on" if own.is_trained else "other corruptions"


def _chance(is_real: bool) -> str:
    return "" if is_real else ", which could be chance"
