# Include this from .gitlab-ci.yml, and set MCP_RECONCILER to the git URL of your copy of this project. docs/ci.md has an example.
mcp-plan:
  image: python:3.13
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  interruptible: true
  variables:
    GIT_DEPTH: "0"
    RECONCILER_REF: HEAD
    RECONCILER_PATH: .
    RECONCILER_FAIL_ON: breaking,security
    MCP_SCREENSHOTS: "true"
  before_script:
    - git clone --quiet "${MCP_RECONCILER:?set it to the git URL of your copy of mcp-reconciler}" /opt/mcp-reconciler
    - git -C /opt/mcp-reconciler checkout --quiet "${MCP_RECONCILER_REF:-HEAD}"
    - pip install --quiet --constraint /opt/mcp-reconciler/constraints.txt "/opt/mcp-reconciler[browser]"
    - if [ "$MCP_SCREENSHOTS" = true ]; then apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium || true; fi
  script:
    - |
      # Only a merged results pipeline has the first.
      export RECONCILER_BASE="${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}"
      verdict=0
      reconciler diff || verdict=$?
      rm -rf mcp-plan.md mcp-screenshots
      if [ "$MCP_SCREENSHOTS" = true ]; then
        env -u GITLAB_TOKEN reconciler diff --fail-on never --screenshots mcp-screenshots >/dev/null || true
      fi
      reconciler diff --output markdown >mcp-plan.md 2>/dev/null || true
      # An earlier push's plan must not be left standing.
      [ -s mcp-plan.md ] || echo "### ❌ There is no plan. The job's log says why." >mcp-plan.md
      # A fork's pipeline has no token. The plan is still an artifact, and the verdict still stands.
      reconciler comment --key "$RECONCILER_PATH" mcp-plan.md || true
      exit "$verdict"
  artifacts:
    when: always
    expose_as: MCP plan
    paths: [mcp-plan.md, mcp-screenshots/]
