name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: make test
      - run: sudo .ci/install-display
        continue-on-error: true  # without it, the tests that open a window skip
      - run: make test-slow

  matrix:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14", "3.14t", "3.15"]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
          allow-prereleases: true
      - run: python -m pip install uv
      - run: python .ci/matrix.py python ${{ matrix.python != '3.11' && '--no-lowest' || '' }}

  systems:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest, ubuntu-24.04-arm]
        python: ["3.11", "3.13"]
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install --config-settings editable_mode=compat --editable ".[dev-tests,examples,servers]" pyinstaller
        env:
          KEROSENE_REQUIRE_COMPILED: "1"
      - run: python -m pytest -q -rfEs -m "not slow"
      - run: python -m pytest -q tests/jobs tests/threads tests/frames tests/lifecycle
        if: ${{ !cancelled() }}
        env:
          KEROSENE_INTERPRETED: "1"
      - run: python -m pytest -q tests/frozen
        if: ${{ !cancelled() }}

  pure-wheel:
    if: startsWith(github.ref, 'refs/tags/')
    needs: test
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - run: KEROSENE_PURE=1 python -m pip wheel --no-deps --wheel-dir wheelhouse .
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-pure
          path: wheelhouse/*.whl

  wheels:
    if: startsWith(github.ref, 'refs/tags/')
    needs: test
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - run: python -m pip install "cibuildwheel>=3.2"
      - run: python -m cibuildwheel --output-dir wheelhouse
      - uses: actions/upload-artifact@v7
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl
