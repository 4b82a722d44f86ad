name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          # The install checks clone this checkout, and Cargo cannot fetch from a shallow one.
          fetch-depth: 0
          persist-credentials: false
      - name: Let the tests use KVM and namespaces
        run: |
          if [ -e /dev/kvm ]; then sudo chmod o+rw /dev/kvm; fi
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
