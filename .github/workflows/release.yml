# Not made by `dist generate`, whose workflow needs the repository's address to be committed.
name: Release
on:
  push:
    tags: ["v[0-9]*"]
permissions:
  contents: read
defaults:
  run: { shell: bash }
env:
  DIST_INSTALLER: https://github.com/axodotdev/cargo-dist/releases/download/v0.33.0/cargo-dist-installer.sh

jobs:
  archive:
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
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: curl --proto '=https' -fsSL "$DIST_INSTALLER" | sh
      - run: .github/add-installers "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      # dist refuses a tag that is not the package's version.
      - name: Build
        run: |
          dist build --tag "$GITHUB_REF_NAME" --artifacts local --target "$TARGET" --output-format json >manifest.json
          mv manifest.json "target/distrib/$TARGET-dist-manifest.json"
          "target/$TARGET/dist/hexfleet" --version
      - uses: actions/upload-artifact@v7
        with:
          name: archive-${{ matrix.target }}
          path: |
            target/distrib/*.tar.gz*
            target/distrib/*-dist-manifest.json
          if-no-files-found: error

  release:
    needs: archive
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v6
        with: { persist-credentials: false }
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: curl --proto '=https' -fsSL "$DIST_INSTALLER" | sh
      - run: .github/add-installers "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      # The installers take each archive's checksum from its manifest.
      - uses: actions/download-artifact@v8
        with: { pattern: archive-*, path: target/distrib, merge-multiple: true }
      - run: dist build --tag "$GITHUB_REF_NAME" --artifacts global
      - name: Publish
        working-directory: target/distrib
        env:
          GH_TOKEN: ${{ github.token }}
          PRERELEASE: ${{ contains(github.ref_name, '-') }}
        run: |
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes \
            --prerelease="$PRERELEASE" ./*.tar.gz ./*.sha256 sha256.sum hexfleet-installer.sh hexfleet.rb

  homebrew:
    needs: release
    if: vars.HOMEBREW_TAP != '' && !contains(github.ref_name, '-')
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v6
        with:
          repository: ${{ vars.HOMEBREW_TAP }}
          token: ${{ secrets.HOMEBREW_TAP_TOKEN }}
      - name: Update the formula
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release download "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --pattern hexfleet.rb --dir Formula --clobber
          git add Formula/hexfleet.rb
          git diff --cached --quiet && exit
          git -c user.name="$GITHUB_ACTOR" -c user.email="$GITHUB_ACTOR_ID+$GITHUB_ACTOR@users.noreply.github.com" \
            commit --message "Update hexfleet to $GITHUB_REF_NAME"
          git push
