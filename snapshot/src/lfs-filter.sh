#!/bin/sh
# git's clean and smudge filters for LFS, for sandboxes that have neither git-lfs nor its server.
# It writes the same pointers, and keeps objects in the same place.
#
#   lfs-filter.sh clean | smudge PATH
set -eu
version='version https://git-lfs.github.com/spec/v1'
git_dir=$(git rev-parse --git-common-dir)

mkdir -p "$git_dir/lfs/tmp"
input=$(mktemp "$git_dir/lfs/tmp/XXXXXX")
trap 'rm -f "$input"' EXIT
cat >"$input"
size=$(($(wc -c <"$input")))

digest() { sha256sum | cut -c1-64; }
object() { echo "$git_dir/lfs/objects/$(echo "$1" | sed 's,\(..\)\(..\).*,\1/\2/&,')"; }

pointed=
if [ "$size" -lt 1024 ] && head -n 1 "$input" | grep -qxF "$version"; then
  pointed=$(sed -n 's/^oid sha256:\([0-9a-f]\{64\}\)$/\1/p' "$input")
fi

if [ "$1" = clean ] && [ -z "$pointed" ] && [ "$size" -gt 0 ]; then
  id=$(digest <"$input")
  mkdir -p "$(dirname "$(object "$id")")"
  mv "$input" "$(object "$id")"
  printf '%s\noid sha256:%s\nsize %s\n' "$version" "$id" "$size"
  exit
fi

if [ "$1" = smudge ] && [ -n "$pointed" ]; then
  [ -f "$(object "$pointed")" ] && cat "$(object "$pointed")" && exit
  # The files that the run began with are among git's own objects.
  first="$(cat "$git_dir/lfs-origin")$2"
  [ "$(git cat-file blob "$first" 2>/dev/null | digest)" = "$pointed" ] && git cat-file blob "$first" && exit
fi
cat "$input"
