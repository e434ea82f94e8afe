name: In the official 3D Slicer

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  application:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        slicer: ["5.12.3", "5.10.0"]
    env:
      SLICER_EXECUTABLE: /opt/slicer/Slicer
      TUMSAM_PYTHON: "" # so the modules use Slicer's Python and the private packages, as users do
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install Slicer
        run: |
          sudo apt-get update
          sudo apt-get install -y xvfb libglu1-mesa libpulse-mainloop-glib0 libnss3 libasound2t64 qt5dxcb-plugin
          mkdir -p /opt/slicer
          curl -fL --retry 3 "https://download.slicer.org/download?os=linux&stability=release&version=${{ matrix.slicer }}" |
            tar -xz -C /opt/slicer --strip-components=1
      - name: Install the private packages, and check that Slicer's own are unchanged
        run: |
          /opt/slicer/bin/PythonSlicer -m pip freeze > "$RUNNER_TEMP/before.txt"
          xvfb-run -a "$SLICER_EXECUTABLE" --no-splash --no-main-window \
            --python-script Resources/Scripts/install_packages.py -- --for contouring
          /opt/slicer/bin/PythonSlicer -m pip freeze | diff "$RUNNER_TEMP/before.txt" -
      - name: Test in the application
        run: |
          pip install . pytest hypothesis
          pytest Testing/application
