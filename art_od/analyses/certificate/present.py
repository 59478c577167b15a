"""What a certificate says: its row, table, sentences and chart."""

from art_od.analyses.certificate.measure import CertifiedRecall
from art_od.analyses.findings import Findings, Provenance, findings_of, provenance
from art_od.metrics.outcomes import percentage
from art_od.report.cells import Cell
from art_od.report.charts import Bar, Panel, bar_chart
from art_od.report.sentences import Conclusion, counted, percent
from art_od.report.table import Table
from art_od.run.run import Run


class CertificateRow(Provenance):
    objects: int
    recall: float
    certified_recall: float
    radius: float
    sigma: float


def present(run: Run, result: CertifiedRecall) -> Findings[CertificateRow]:
    victim = result.victim
    row: CertificateRow = {
        "objects": result.total.objects,
        "recall": result.recall,
        "certified_recall": result.certified_recall,
        "radius": result.radius,
        "sigma": result.smoothing.sigma,
        **provenance(victim.digest, run.selection, victim.device),
    }
    bars = [Bar("Found", 100 * result.recall, is_baseline=True), Bar("Certified", 100 * result.certified_recall)]
    chart = bar_chart("Objects under median smoothing", [Panel("Objects %", bars)])
    return findings_of(
        run,
        title="Certified recall",
        rows=[row],
        notices=result.notices,
        conclusion=_conclusion(result),
        tables=[_table(result)],
        pictures=[chart] if chart else [],
        models={victim.name: victim.digest},
        data=[run.selection],
        terms={"Seed": run.options.seed},
    )


def _table(result: CertifiedRecall) -> Table:
    objects, found, certified = result.total
    cells: list[Cell] = [result.victim.name, objects, percentage(found, objects), percentage(certified, objects)]
    samples = result.smoothing.samples
    note = f"At IoU 0.5, against any change of L2 length {result.radius:g}, with {samples} samples of noise."
    return Table("Median smoothing", ["Victim", "Objects", "Found %", "Certified %"], [cells], note=note)


def _conclusion(result: CertifiedRecall) -> Conclusion:
    found = percent(100 * result.recall)
    certified = percent(100 * result.certified_recall)
    return Conclusion(
        found=[
            f"Smoothed, {result.victim.name} finds {found} of {counted(result.total.objects, 'object')}.",
            f"{certified} are certain to be found under every change of L2 length {result.radius:g}.",
        ],
        sure=["The certificate holds for these images, and says nothing certain about others."],
        advice=["Try another `--sigma`: more noise certifies larger changes, and finds fewer objects."],
    )
