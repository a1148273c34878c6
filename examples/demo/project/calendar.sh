# shellcheck shell=sh

# Prints the number of days in February of the given Gregorian year.
days_in_february() {
  if [ $(($1 % 4)) -eq 0 ]; then
    echo 29
  else
    echo 28
  fi
}
