name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
  - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

# GitHub sets CI=true, so a suite that cannot run fails. Each task installs its own tools.
jobs:
  # This includes what the `object` suite checks.
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
    - uses: actions/checkout@v4
    # It installs the version in rust-toolchain.toml, and caches the dependencies.
    - &rust
      uses: actions-rust-lang/setup-rust-toolchain@v1
      with:
        components: clippy,rustfmt
        rustflags: ""
    - run: cargo xtask lint

  test:
    name: ${{ matrix.suite }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        suite: [unit, network, cluster, compat, install]
    steps:
    - uses: actions/checkout@v4
      with:
        # `compat` builds a released commit, and `install` clones this repository.
        fetch-depth: 0
    - *rust
    # Ubuntu's bpftool is a script that looks for the running kernel's own build.
    - &bpftool
      name: Install bpftool
      run: |
        sudo apt-get update
        sudo apt-get install --yes "linux-tools-$(uname -r)"
    # PostgreSQL comes from conda-forge.
    - if: matrix.suite == 'cluster'
      uses: mamba-org/setup-micromamba@v2
    - run: cargo xtask test ${{ matrix.suite }}

  # Debian 12 has the Linux 6.1 that the VM boots, and a bpftool that runs on it. QEMU emulates the
  # processor, so the container needs no privilege.
  vm:
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 45
    steps:
    - &compiler
      name: Install a C compiler, curl and git
      run: |
        apt-get update
        apt-get install --yes --no-install-recommends build-essential ca-certificates curl git
    - uses: actions/checkout@v4
    - *rust
    - run: cargo xtask test vm

  long:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
    - uses: actions/checkout@v4
    - *rust
    - *bpftool
    # Autobahn needs Python 2, which comes from conda-forge.
    - uses: mamba-org/setup-micromamba@v2
    # With `arm64`, these are all of `cargo xtask test --long`.
    - run: cargo xtask test --long network
    - run: cargo xtask test --long cluster

  # It takes its kernel and its programs from Debian 12, as `vm` does.
  arm64:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 75
    steps:
    - *compiler
    - uses: actions/checkout@v4
    - *rust
    - run: cargo xtask test arm64
