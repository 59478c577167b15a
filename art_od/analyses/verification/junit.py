"""A verification in JUnit's XML, which CI servers display."""

import re
from xml.etree import ElementTree

from art_od.analyses.verification import sentences
from art_od.analyses.verification.present import Report
from art_od.report.cells import shown

# An inconclusive requirement is an error, since a server shows a skipped test as harmless.
_ELEMENTS = {"fail": "failure", "inconclusive": "error"}
_NOT_IN_XML = re.compile("[\x00-\x1f\ufffe\uffff]")


def junit_of(report: Report) -> bytes:
    checked = report.evidence.checked
    outcomes = [each.worst.verdict.outcome for each in checked]
    title = _text(report.requirements.title)
    counts = {"tests": len(outcomes), "failures": outcomes.count("fail"), "errors": outcomes.count("inconclusive")}
    totals = {name: str(count) for name, count in counts.items()}
    root = ElementTree.Element("testsuites", totals, name="art-od verify")
    suite = ElementTree.SubElement(root, "testsuite", totals, name=title, skipped="0", timestamp=report.created[:19])
    properties = ElementTree.SubElement(suite, "properties")
    clean = report.evidence.clean_row
    facts = {
        "victim": clean.victim,
        "victim_sha256": clean.victim_sha256,
        "requirements_sha256": report.requirements.sha256,
        "data_digest": clean.images.digest,
    }
    for name, value in facts.items():
        if value:
            ElementTree.SubElement(properties, "property", name=name, value=_text(value))
    for each, outcome in zip(checked, outcomes, strict=True):
        own = each.planned.requirement
        case = ElementTree.SubElement(suite, "testcase", classname=title, name=_text(own.name))
        reason = _text(sentences.reason(each, report.images))
        if outcome in _ELEMENTS:
            ElementTree.SubElement(case, _ELEMENTS[outcome], type=outcome, message=reason).text = reason
        subject = f"{sentences.measure_name(own)}; {sentences.slice_text(each)}; {sentences.threat_text(each)}"
        ElementTree.SubElement(case, "system-out").text = _text(f"{subject}; {each.objects} objects. {reason}")
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)


def _text(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", shown(text))
