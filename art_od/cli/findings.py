"""How a patch test, a flagging test and a certificate end."""

from pathlib import Path

from art_od.analyses.findings import Findings, Row
from art_od.report.terminal import print_ending, print_table


def print_findings(findings: Findings[Row], folder: Path) -> None:
    """The main table, the remarks and the conclusion."""
    for table in findings.tables[:1]:
        print_table(table)
    print_ending(findings.further_remarks, findings.page.conclusion, folder)
