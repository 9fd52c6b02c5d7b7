#!/usr/bin/env bash
# Fails if the types do not check, or if the committed bundle differs from its source. Needs Node 20 or later.
set -euo pipefail
cd "$(dirname "$0")"

npm ci --no-audit --no-fund --loglevel=error
node_modules/.bin/tsc
node_modules/.bin/prettier --check --log-level=warn src build.mjs
node build.mjs --check
