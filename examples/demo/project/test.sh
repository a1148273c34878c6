#!/bin/sh
cd "$(dirname "$0")" || exit
. ./calendar.sh

status=0

expect() {
  got=$(days_in_february "$1")
  if [ "$got" = "$2" ]; then
    echo "ok    February $1 has $2 days"
  else
    echo "FAIL  February $1 has $2 days, not $got"
    status=1
  fi
}

expect 2023 28
expect 2024 29
expect 1900 28
expect 2000 29
exit "$status"
