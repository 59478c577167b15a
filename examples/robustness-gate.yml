# A GitHub Actions job that passes a pull request only if its detector is shown to meet its requirements, and to be no
# worse than the main branch's. Copy it to .github/workflows/, and set the four values below.
name: robustness
on: pull_request

env:
  ART_OD: ./art-od[onnx]  # Where pip finds art-od.
  MODEL: models/detector.onnx
  DATA: data/validation
  REQUIREMENTS: requirements.yaml  # There is an example beside this file.

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true  # Or a model or image in Git LFS arrives as a pointer.
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.base_ref }}
          path: base
          lfs: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "$ART_OD"
      - name: Verify the requirements
        # Here and in the comparison, the status is 1 for a failure, and 3 if the images cannot decide.
        run: |
          art-od verify "$REQUIREMENTS" --victim "onnx:$MODEL" --data "$DATA" --junit runs/verify/junit.xml --out runs/verify || status=$?
          cat runs/verify/summary.md >> "$GITHUB_STEP_SUMMARY"
          exit "${status:-0}"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: evidence
          path: |
            runs/verify/report.html
            runs/verify/junit.xml
      - name: Measure both on the same images
        # The label is what pairs the two.
        run: |
          art-od breaking-point --victim "onnx:base/$MODEL,label=detector" --data "$DATA" --out runs/old
          art-od breaking-point --victim "onnx:$MODEL,label=detector" --data "$DATA" --out runs/new
      - name: Compare
        run: art-od compare runs/old runs/new --fail-if-worse 5 >> "$GITHUB_STEP_SUMMARY"
