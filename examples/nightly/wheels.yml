# Nightly wheels with wheelfarm. docs/nightly.md says what to set.
name: Nightly wheels

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read
  id-token: write

concurrency: nightly-wheels

jobs:
  wheels:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          # Projects that take their version from tags need the history.
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false

      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"

      - name: Install wheelfarm
        env:
          WHEELFARM: ${{ vars.WHEELFARM }}
        run: pip install "$WHEELFARM"

      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.AWS_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
          role-duration-seconds: 21600

      - name: Build
        # Ends before the job's own limit, which leaves time to clean up.
        timeout-minutes: 340
        env:
          FARM_WEBHOOK: ${{ secrets.FARM_WEBHOOK }}
        # With exec, a cancelled job's signal reaches farm.
        run: >-
          exec farm submit --matrix release.toml --nightly --locked
          --junit "$RUNNER_TEMP/junit.xml" --markdown "$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: junit
          path: ${{ runner.temp }}/junit.xml
          if-no-files-found: ignore

      - name: Remove machines
        if: always()
        run: farm gc --abandoned
