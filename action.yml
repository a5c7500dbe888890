name: ilfate
description: Publish a .NET program, compare its size and warnings with the base branch, and report on the pull request.

inputs:
  project:
    description: The project, or its folder.
    default: .
  arguments:
    description: More arguments of dotnet publish, such as "-r linux-x64". Quotes group words; nothing is expanded.
    default: ""
  budgets:
    description: Limits on size, one on each line, such as "max=25mb,growth=1%".
    default: ""
  budget-file:
    description: A TOML file of budgets.
    default: ""
  allow-new-warnings:
    description: Whether to pass in spite of a new trim or AOT warning.
    default: "false"
  comment:
    description: Whether to keep a comment on the pull request.
    default: "true"
  publish:
    description: With "false", the project is taken as an earlier step published it.
    default: "true"
  name:
    description: What tells this build from the repository's others. By default, its name and runtime identifier.
    default: ""
  token:
    description: It needs to read contents and actions, and for the comment to write pull requests.
    default: ${{ github.token }}

outputs:
  passed:
    description: '"true" or "false".'
    value: ${{ steps.ilfate.outputs.passed }}
  size:
    description: The bytes that ship.
    value: ${{ steps.ilfate.outputs.size }}
  growth:
    description: The bytes more than the baseline. Empty if there is none.
    value: ${{ steps.ilfate.outputs.growth }}
  folder:
    description: The folder that holds summary.md, report.html and warnings.sarif.
    value: ${{ steps.ilfate.outputs.folder }}

# Inputs reach the scripts only as variables of the environment, which no shell reads as code.
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.13"
        update-environment: false

    - name: Install ilfate
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -I -m venv --without-pip "$RUNNER_TEMP/ilfate-venv"
        "$PYTHON" -I -m pip --python "$RUNNER_TEMP/ilfate-venv" install --quiet --disable-pip-version-check \
          --constraint "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH"

    - id: ilfate
      name: Publish and compare
      shell: bash
      env:
        INPUT_PROJECT: ${{ inputs.project }}
        INPUT_ARGUMENTS: ${{ inputs.arguments }}
        INPUT_BUDGETS: ${{ inputs.budgets }}
        INPUT_BUDGET_FILE: ${{ inputs.budget-file }}
        INPUT_ALLOW_NEW_WARNINGS: ${{ inputs.allow-new-warnings }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_PUBLISH: ${{ inputs.publish }}
        INPUT_NAME: ${{ inputs.name }}
        GITHUB_TOKEN: ${{ inputs.token }}
        # Git Bash would take "/p:Name=Value" for a path.
        MSYS2_ENV_CONV_EXCL: INPUT_
      run: |
        scripts=$RUNNER_TEMP/ilfate-venv/bin
        [ -d "$scripts" ] || scripts=$RUNNER_TEMP/ilfate-venv/Scripts
        "$scripts/ilfate" ci --github

    - name: Keep the baseline
      if: ${{ !cancelled() && steps.ilfate.outputs.baseline != '' }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ steps.ilfate.outputs.baseline-artifact }}
        path: ${{ steps.ilfate.outputs.baseline }}
        if-no-files-found: error

    - name: Upload the report
      if: ${{ !cancelled() && steps.ilfate.outputs.folder != '' }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ steps.ilfate.outputs.report-artifact }}
        path: ${{ steps.ilfate.outputs.folder }}
