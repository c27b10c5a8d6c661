name: kstore
description: Compare benchmark results with their history, comment on pull requests, and keep the history on a branch.
branding:
  icon: activity
  color: blue

inputs:
  files:
    description: The result files or folders, one a line. Patterns are expanded, and `**` spans folders. Without any, the `command` of kstore.toml runs.
  testbed:
    description: The kind of host. By default the runner's system and architecture, such as linux-x64.
  mirror:
    description: Where the history is. By default the `mirror` of kstore.toml, or the branch `kstore` of this repository.
  project:
    description: The project, if not the repository's name.
  suite:
    description: A name that keeps these benchmarks from their namesakes.
  variant:
    description: A name for one of several builds of the commit.
  format:
    description: The files' format, if it is not detected.
  unit:
    description: The unit of values that have none.
  better:
    description: The direction where the files do not give it, as lower, higher or PATTERN=higher, one a line.
  threshold:
    description: The least change that matters, as 10% or PATTERN=10%, one a line.
  fail-on:
    description: The gates that fail the job, one a line (regression, failure, removal, shift).
  max-time:
    description: How long a suspected regression is measured again for, such as 5m.
  together:
    description: Whether both sides share one core when they are measured again, which suits single-threaded work.
    default: "false"
  trust:
    description: The public keys of the roots whose retractions count, one a line.
  keep-file:
    description: Whether to publish the result files too, which may be whole logs.
    default: "false"
  push:
    description: Whether a job on the default branch pushes its results.
    default: "true"
  comment:
    description: Whether to comment on a pull request.
    default: "true"
  token:
    description: The token that writes the comment, and asks GitHub Pages for a build.
    default: ${{ github.token }}
  working-directory:
    description: The folder of the checkout to run in.
    default: .

runs:
  using: composite
  steps:
    # The job's own Python, which its benchmarks may need, stays first on the path.
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.13"
        update-environment: false

    - name: Install kstore
      id: install
      shell: bash
      env:
        KSTORE_ACTION_PYTHON: ${{ steps.python.outputs.python-path }}
        KSTORE_ACTION_SOURCE: ${{ github.action_path }}
      run: |
        # In a container this Python is not where it was built, and misses its own library.
        if ! "$KSTORE_ACTION_PYTHON" -I -c '' 2> /dev/null; then
          export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${KSTORE_ACTION_PYTHON%/bin/*}/lib"
          echo "libraries=$LD_LIBRARY_PATH" >> "$GITHUB_OUTPUT"
        fi
        home="$RUNNER_TEMP/kstore-action"
        "$KSTORE_ACTION_PYTHON" -I -m venv "$home"
        python="$home/bin/python"
        [ -d "$home/bin" ] || python="$home/Scripts/python.exe"
        cd "$KSTORE_ACTION_SOURCE"
        "$python" -I -m pip install --quiet --disable-pip-version-check --constraint constraints.txt '.[s3]'
        echo "python=$python" >> "$GITHUB_OUTPUT"

    # Inputs reach the script only as variables, so that none can become a command.
    - name: Run kstore ci
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        KSTORE_ACTION_PYTHON: ${{ steps.install.outputs.python }}
        KSTORE_ACTION_LIBRARIES: ${{ steps.install.outputs.libraries }}
        KSTORE_ACTION_JOB: ${{ strategy.job-index }}
        KSTORE_COMMENT_TOKEN: ${{ inputs.token }}
        INPUT_FILES: ${{ inputs.files }}
        INPUT_TESTBED: ${{ inputs.testbed }}
        INPUT_MIRROR: ${{ inputs.mirror }}
        INPUT_PROJECT: ${{ inputs.project }}
        INPUT_SUITE: ${{ inputs.suite }}
        INPUT_VARIANT: ${{ inputs.variant }}
        INPUT_FORMAT: ${{ inputs.format }}
        INPUT_UNIT: ${{ inputs.unit }}
        INPUT_BETTER: ${{ inputs.better }}
        INPUT_THRESHOLD: ${{ inputs.threshold }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
        INPUT_MAX_TIME: ${{ inputs.max-time }}
        INPUT_TOGETHER: ${{ inputs.together }}
        INPUT_TRUST: ${{ inputs.trust }}
        INPUT_KEEP_FILE: ${{ inputs.keep-file }}
        INPUT_PUSH: ${{ inputs.push }}
        INPUT_COMMENT: ${{ inputs.comment }}
      run: |
        if [ -n "$KSTORE_ACTION_LIBRARIES" ]; then export LD_LIBRARY_PATH="$KSTORE_ACTION_LIBRARIES"; fi
        arguments=(ci)
        option() {
          while IFS= read -r value; do
            if [ -n "$value" ]; then arguments+=("$1=$value"); fi
          done <<< "$2"
        }
        flag() {
          case "$2" in
            "$3") arguments+=("$1") ;;
            true | false) ;;
            *) echo "error: the input behind $1 must be true or false" >&2 && exit 2 ;;
          esac
        }
        option --testbed "$INPUT_TESTBED"
        option --mirror "$INPUT_MIRROR"
        option --project "$INPUT_PROJECT"
        option --suite "$INPUT_SUITE"
        option --variant "$INPUT_VARIANT"
        option --from "$INPUT_FORMAT"
        option --unit "$INPUT_UNIT"
        option --better "$INPUT_BETTER"
        option --threshold "$INPUT_THRESHOLD"
        option --fail-on "$INPUT_FAIL_ON"
        option --max-time "$INPUT_MAX_TIME"
        option --trust "$INPUT_TRUST"
        flag --together "$INPUT_TOGETHER" true
        flag --keep-file "$INPUT_KEEP_FILE" true
        flag --no-push "$INPUT_PUSH" false
        flag --no-comment "$INPUT_COMMENT" false
        arguments+=(--)
        # Python expands the patterns, since the bash of macOS has no `**`.
        expand='
        import glob, os, sys
        for line in filter(None, os.getenv("INPUT_FILES", "").splitlines()):
            found = sorted(glob.glob(line, recursive=True))
            for path in [p for p in found if "**" not in line or os.path.isfile(p)] or [line]:
                sys.stdout.buffer.write(os.fsencode(path) + b"\0")
        '
        while IFS= read -r -d '' path; do
          arguments+=("$path")
        done < <("$KSTORE_ACTION_PYTHON" -I -c "$expand")
        "$KSTORE_ACTION_PYTHON" -I -m kstore_cli "${arguments[@]}"
