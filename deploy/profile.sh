# shellcheck shell=sh
# Puts this login under its user's account, if the agent's settings give that account `login = true`.
if [ -w "${RATION_SERVER:-/run/ration/agent.sock}" ] && command -v ration >/dev/null; then
  eval "$(timeout 5 ration login --pid $$ </dev/null)"
fi
