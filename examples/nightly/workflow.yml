# A GitHub Actions workflow. Copy it to .github/workflows/.
name: Evaluation
on:
  schedule:
    - cron: "17 2 * * *"
  pull_request:
permissions:
  contents: read
concurrency: evaluation-${{ github.ref }}
jobs:
  suite:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install hopscope
        run: pip install .
      # The history holds the baseline. A pull request reads the default branch's, and does not add to it.
      - uses: actions/cache/restore@v4
        with:
          path: runs/nightly
          key: suite-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: suite-
      - name: Run the suite
        run: |
          python examples/nightly/copy_images.py
          hopscope run examples/nightly/suite.toml --out runs/nightly --no-resume
      - name: Publish the results
        if: always()
        run: |
          cat runs/nightly/summary.md >> "$GITHUB_STEP_SUMMARY"
          hopscope report runs/nightly --out report.html
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: evaluation
          path: |
            report.html
            runs/nightly/junit.xml
      - uses: actions/cache/save@v4
        if: always() && github.event_name == 'schedule'
        with:
          path: runs/nightly
          key: suite-${{ github.run_id }}-${{ github.run_attempt }}
