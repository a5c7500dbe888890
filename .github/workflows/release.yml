# A tag such as v1.2.3 builds and checks every platform, and drafts a release with the files.
# Run by hand, it only builds and checks.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        # One for each of RIDS in packaging/nuget.py. A Linux program needs the glibc that it was built on.
        include:
          - { rid: linux-x64, runner: ubuntu-22.04 }
          - { rid: linux-arm64, runner: ubuntu-22.04-arm }
          - { rid: win-x64, runner: windows-2022 }
          - { rid: osx-x64, runner: macos-15-intel }
          - { rid: osx-arm64, runner: macos-15 }
    name: ${{ matrix.rid }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    env:
      PYTHONUTF8: "1"
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/setup-dotnet@v4
        with:
          dotnet-version: "10.0.x"
      - name: Build
        env:
          BIN: ${{ runner.os == 'Windows' && 'Scripts' || 'bin' }}
        run: |
          python -m venv build/venv
          "build/venv/$BIN/python" packaging/make.py
      - name: Install and use
        run: python packaging/check.py
      # The wheel and the two small packages serve every platform, so they are taken from one.
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.rid }}
          path: ${{ matrix.rid == 'linux-x64' && 'dist/*' || format('dist/*{0}*', matrix.rid) }}
          if-no-files-found: error
          compression-level: 0

  draft:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          if [ ! -e "ilfate.${GITHUB_REF_NAME#v}.nupkg" ]; then
            echo "The tag is not the version in src/ilfate/base/version.py." >&2
            exit 1
          fi
          sha256sum -- ilfate* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./ilfate* SHA256SUMS
