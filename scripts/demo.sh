#!/bin/sh
# Import, train, evaluate and route, on the sample forum or on $DUMP.
# Each dump gets its own forum directory. $QUESTION and $ENCODER override the defaults.
set -eu

if [ -z "${DUMP:-}" ]; then
    echo "Using the sample forum, whose members and posts are fictional."
    DUMP=src/threadwise/sample/bicycles.jsonl
    QUESTION=${QUESTION:-Why do my disc brakes squeak after I washed the bike?}
fi
THREADWISE_FORUM=".threadwise-demo/$(printf %s "$DUMP" | cksum | cut -d ' ' -f 1)"
export THREADWISE_FORUM

run_command() {
    printf '\n$ threadwise %s\n' "$*"
    threadwise "$@"
}

run_command import -- "$DUMP"
run_command train ${ENCODER:+--encoder "$ENCODER"}
run_command evaluate --test-share 0.3
run_command route --top 3 -- "${QUESTION:-Where should a beginner start?}"
printf '\nTo route another question: .venv/bin/threadwise route --forum %s "A question"\n' \
    "$THREADWISE_FORUM"
