# Include this from .gitlab-ci.yml, and set MCP_RECONCILER to what pip should install. docs/ci.md has an example.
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
  before_script:
    - pip install --quiet "${MCP_RECONCILER:?set it to the git+https URL of your copy of mcp-reconciler}"
  script:
    - |
      # Only a merged results pipeline has the first.
      export RECONCILER_BASE="${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}"
      verdict=0
      reconciler diff || verdict=$?
      rm -f mcp-plan.md
      reconciler diff --output markdown >mcp-plan.md 2>/dev/null || true
      # An earlier push's plan must not be left standing.
      [ -s mcp-plan.md ] || echo "### ❌ There is no plan. The job's log says why." >mcp-plan.md
      # A fork's pipeline has no token, and leaves the plan as an artifact.
      if [ -n "${GITLAB_TOKEN:-}" ]; then
        reconciler comment --key "$RECONCILER_PATH" mcp-plan.md
      fi
      exit "$verdict"
  artifacts:
    when: always
    expose_as: MCP plan
    paths: [mcp-plan.md]
