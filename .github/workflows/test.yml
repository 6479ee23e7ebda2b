name: Test
on: [push, pull_request]
permissions:
  contents: read
jobs:
  linux:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: test, python: "3.11" }
          - { target: test, python: "3.13" }
          - { target: test-oldest, python: "3.11" }
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/setup-node@v6
        with:
          node-version: "22"
      - run: make ${{ matrix.target }}

  other-systems:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    env:
      OMP_NUM_THREADS: "1"
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v6
        with:
          node-version: "22"
      - run: npm ci --ignore-scripts
        working-directory: tests/node
      - run: python -m pip install -e ".[test]"
      # The stored pickles contain `PosixPath` objects, which Windows cannot load.
      - run: python -m pytest -q -n auto -m "not recent_libraries"
