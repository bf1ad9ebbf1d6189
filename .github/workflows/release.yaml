# Tests, then publishes the image, the chart and the binaries for a tag such as v0.1.0. See docs/contributing.md.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  IMAGE: ${{ vars.IMAGE_REPOSITORY }}

jobs:
  test:
    strategy:
      matrix:
        set: [--full, --packaging]
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    env:
      SET: ${{ matrix.set }}
    steps:
    - uses: actions/checkout@v4
      # One test builds the last release from the history.
      with: {persist-credentials: false, fetch-depth: 0}
    - name: Install Rust
      run: |
        rustup toolchain install 1.95 --profile default
        rustup default 1.95
    - name: Run the tests on real clusters
      run: sudo -E env "PATH=$PATH" "HOME=$HOME" .ci/run "$SET"

  # It pushes images, so it waits for the tests too.
  build:
    needs: test
    strategy:
      matrix:
        include:
        - {arch: amd64, runner: ubuntu-24.04}
        - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
    - uses: actions/checkout@v4
      with: {persist-credentials: false}
    - name: Build the image and check its version
      run: |
        version=${GITHUB_REF_NAME#v}
        docker build -t "${IMAGE:?set the variable IMAGE_REPOSITORY}:$version-$ARCH" .
        docker cp "$(docker create "$IMAGE:$version-$ARCH")":/usr/local/bin/kubeturn "kubeturn-linux-$ARCH"
        test "$("./kubeturn-linux-$ARCH" --version)" = "kubeturn $version"
        grep -qx "appVersion: $version" charts/kubeturn/Chart.yaml
    - name: Push it
      env:
        REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
        REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
      run: |
        docker login --username "$REGISTRY_USER" --password-stdin "${IMAGE%%/*}" <<<"$REGISTRY_PASSWORD"
        docker push "$IMAGE:${GITHUB_REF_NAME#v}-$ARCH"
    - uses: actions/upload-artifact@v4
      with:
        name: kubeturn-${{ matrix.arch }}
        path: kubeturn-linux-${{ matrix.arch }}

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
    - uses: actions/checkout@v4
      with: {persist-credentials: false}
    - uses: actions/download-artifact@v4
      with: {path: dist, merge-multiple: true}
    - name: Join the two images under one tag
      env:
        REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
        REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
      run: |
        version=${GITHUB_REF_NAME#v}
        docker login --username "$REGISTRY_USER" --password-stdin "${IMAGE%%/*}" <<<"$REGISTRY_PASSWORD"
        docker buildx imagetools create -t "$IMAGE:$version" "$IMAGE:$version-amd64" "$IMAGE:$version-arm64"
    - name: Package the chart, which names that image
      run: |
        sed -i "s|^  repository: .*|  repository: $IMAGE|" charts/kubeturn/values.yaml
        helm package charts/kubeturn --destination dist
        (cd dist && sha256sum kubeturn-* >SHA256SUMS)
    - name: Create the release
      env:
        GH_TOKEN: ${{ github.token }}
      run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
