name: Images
on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:
permissions:
  contents: read
  packages: write

jobs:
  build:
    strategy:
      matrix:
        include:
          - { arch: amd64, os: ubuntu-24.04 }
          - { arch: arm64, os: ubuntu-24.04-arm }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with: { persist-credentials: false }
      - if: github.ref_type == 'tag'
        run: .github/check-tag "$GITHUB_REF_NAME"
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      # The label ties each package to this repository.
      - run: make images DOCKER_BUILD_FLAGS="--label org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - run: docker run --rm hexfleet --version && docker run --rm hexfleet-agent sh -c 'claude --version && codex --version'
      - name: Push
        if: github.ref_type == 'tag'
        env:
          ARCH: ${{ matrix.arch }}
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          for image in hexfleet hexfleet-agent; do
            name=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/$image:${GITHUB_REF_NAME#v}-$ARCH
            docker tag "$image" "$name"
            docker push "$name"
          done

  join:
    needs: build
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - name: Give both architectures one tag
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          for image in hexfleet hexfleet-agent; do
            name=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/$image:${GITHUB_REF_NAME#v}
            docker buildx imagetools create --tag "$name" "$name-amd64" "$name-arm64"
          done
