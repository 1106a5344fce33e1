name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    container: rust:1.95-bookworm
    timeout-minutes: 90
    env:
      MEGENGINELITE_TEST_DATA: /tmp/test-data
    steps:
      - uses: actions/checkout@v4
        with:
          # The check of the released interface reads that release from the history.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Prepare
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          apt-get update && apt-get install -y --no-install-recommends python3-venv
          rustup component add clippy rustfmt
      - name: Fetch other people's files
        if: vars.TEST_DATA_URL != ''
        env:
          URL: ${{ vars.TEST_DATA_URL }}
        run: mkdir "$MEGENGINELITE_TEST_DATA" && curl -fsSL "$URL" | tar -xz -C "$MEGENGINELITE_TEST_DATA"
      - run: .ci/run
