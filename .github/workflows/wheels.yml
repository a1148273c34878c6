name: Wheels
on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:
permissions:
  contents: read
defaults:
  run: { shell: bash }

jobs:
  wheel:
    strategy:
      matrix:
        # Each is built natively, since runner/build.rs links a static program for the target.
        # Debian 12 has an older glibc than the host, so the binary runs on more systems.
        include:
          - { target: x86_64-unknown-linux-gnu, os: ubuntu-24.04, container: "rust:1.95-bookworm" }
          - { target: aarch64-unknown-linux-gnu, os: ubuntu-24.04-arm, container: "rust:1.95-bookworm" }
          - { target: x86_64-apple-darwin, os: macos-15-intel }
          - { target: aarch64-apple-darwin, os: macos-15 }
    runs-on: ${{ matrix.os }}
    container: ${{ matrix.container }}
    timeout-minutes: 60
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v6
        with: { persist-credentials: false }
      - if: github.ref_type == 'tag'
        run: .github/check-tag "$GITHUB_REF_NAME"
      - uses: astral-sh/setup-uv@v7
        with: { enable-cache: false }
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: uvx maturin@1.17.0 build --release --target "$TARGET" --compatibility pypi --out wheels
      - run: uvx --from wheels/*.whl hexfleet --version
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-${{ matrix.target }}
          path: wheels/*.whl
          if-no-files-found: error

  # PyPI must know this file and environment as a trusted publisher.
  pypi:
    needs: wheel
    if: github.ref_type == 'tag' && vars.PUBLISH_TO_PYPI == 'true'
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v8
        with: { pattern: wheel-*, path: dist, merge-multiple: true }
      - uses: pypa/gh-action-pypi-publish@release/v1
