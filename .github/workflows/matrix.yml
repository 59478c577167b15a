# Runs the compatibility matrix each week, so that a new release of a dependency is noticed before users meet it.
name: matrix
on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  tox:
    name: ${{ matrix.environment }} ${{ matrix.plugin }}
    runs-on: ubuntu-latest
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        environment: [oldest, current, newest]
        plugin: ["", plugins/art-od-template]
        include:
          - {environment: long, plugin: ""}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # The last is the default, which `current` and `long` take.
          python-version: |
            3.10
            3.13
            3.11
      - name: Install what the tests of Ray and of the reports need
        run: sudo apt-get update && sudo apt-get install -y libgl1 libglib2.0-0 iproute2 texlive-latex-base
      - run: pip install tox
      # The tests on real photographs skip here, since those may not be redistributed.
      - name: Test
        env:
          PLUGIN: ${{ matrix.plugin }}
        run: env ${PLUGIN:+ART_OD_PLUGIN="$PLUGIN"} tox -e ${{ matrix.environment }}
