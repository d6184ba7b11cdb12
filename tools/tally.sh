# shellcheck shell=bash
# Counts tests across several programs, for the last line of ./check and of CI.
passed=0
failed=0
first_failures=
declare -A begun_pids begun_logs

# tally TITLE COMMAND...: counts the tests that GoogleTest, pytest or ./check reports. A command
# that reports none counts as one, and one that fails always adds to the failures.
tally() {
    local log status=0 good bad
    step "$1"
    log=$(mktemp)
    "${@:2}" 2>&1 | tee "$log" || status=$?
    good=$(grep -cE '^\[       OK \]|::.* PASSED' "$log") || true
    bad=$(grep -cE '^\[  FAILED  \].* ms\)$|::.* (FAILED|ERROR|SKIPPED)' "$log") || true
    first_failures+=$(grep -m 1 -A 30 '= FAILURES =' "$log") || true
    rm -f "$log"
    if ((status != 0 && bad == 0)); then
        bad=1
    elif ((good + bad == 0)); then
        good=1
    fi
    ((status != 130)) || exit 130
    passed=$((passed + good))
    failed=$((failed + bad))
}

# begin NAME COMMAND...: runs it beside what follows. Under `&`, it and all its programs would ignore SIGINT.
begin() {
    local log
    log=$(mktemp)
    : < <(if "${@:2}" >"$log" 2>&1; then touch "$log.passed"; fi)
    begun_pids[$1]=$!
    begun_logs[$1]=$log
}

# outcome_of NAME: shows what it prints until it ends, and fails unless it passed.
outcome_of() {
    local log=${begun_logs[$1]}
    tail -n +1 -f --pid="${begun_pids[$1]}" "$log"
    rm "$log" "$log.passed" 2>/dev/null
}

# One failure in the lab can bring many, so each program's first is shown again.
report() {
    [[ -z $first_failures ]] || printf '\n%s\n' "$first_failures"
    printf '\n%d passed, %d failed\n' "$passed" "$failed"
    ((failed == 0))
}
