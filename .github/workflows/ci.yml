name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 3 * * 0"

permissions:
  contents: read

jobs:
  # The rigs want Debian 12 and root, so these two jobs run only where a runner of that kind is registered.
  all:
    if: vars.DEBIAN_RUNNER && github.event_name == 'push'
    runs-on: ${{ vars.DEBIAN_RUNNER }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run

  long:
    if: vars.DEBIAN_RUNNER && github.event_name == 'schedule'
    runs-on: ${{ vars.DEBIAN_RUNNER }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - run: scripts/rigs && scripts/rigs long
      - run: scripts/test --long

  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: scripts/test
      - run: scripts/farm submit --matrix release.toml --locked --markdown "$GITHUB_STEP_SUMMARY"

  # The controller, the runner and MSVC on real Windows, for which the tests have only Wine and GCC.
  windows:
    runs-on: windows-2022
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python .ci/real_windows.py
