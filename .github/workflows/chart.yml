# CI lints and renders the chart at every change, as a part of `make test`. This publishes it.
name: Chart
on:
  push:
    tags: ["v[0-9]*"]
permissions:
  contents: read
  packages: write

jobs:
  chart:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v6
        with: { persist-credentials: false }
      - run: .github/check-tag "$GITHUB_REF_NAME"
      - uses: actions/setup-python@v6
        with: { python-version: "3.11" }
      - uses: mamba-org/setup-micromamba@v2
        with: { init-shell: none }
      - run: tests/rigs/setup conda nats >>"$GITHUB_PATH"
      - run: tests/deploy/chart
      - name: Push
        env:
          TOKEN: ${{ github.token }}
        run: |
          version=${GITHUB_REF_NAME#v}
          helm package helm --version "$version" --app-version "$version" --destination package
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm push package/*.tgz "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
