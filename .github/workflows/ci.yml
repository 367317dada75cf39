name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    container: golang:1.26-bookworm
    timeout-minutes: 20
    env:
      CORRAL_REQUIRE_SERVERS: "1"
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the release check and the test of a rolling deploy build earlier commits
      # The checkout belongs to another user than the container's, and go build asks git about it.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/install-servers
      - run: make lint
      - run: make test
      - run: make release-check
