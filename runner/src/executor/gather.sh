#!/bin/sh
# Runs in the agents' image, and copies programs out of it so that they work in any other image.
#
#   gather.sh FOLDER [PROGRAM...]
#
# FOLDER appears whole or not at all. Programs that the image lacks are passed over.
set -eu
tools=$1
shift
[ ! -d "$tools" ] || exit 0
new=$(mktemp -d "$tools.XXXXXX")
trap 'rm -rf "$new"' EXIT
mkdir "$new/bin" "$new/lib" "$new/opt" "$new/real"

# The program $1 becomes $2: a script that runs it with the C library that it was built for.
with_own_libraries() {
  libraries=$(ldd "$1" 2>/dev/null | grep -o '/[^ ]*') || { cp "$1" "$2" && return; }
  for library in $libraries; do
    [ -e "$new/lib/${library##*/}" ] || cp -L "$library" "$new/lib/"
    case $library in */ld-*) loader=$tools/lib/${library##*/} ;; esac
  done
  cp "$1" "$new/real/"
  cat >"$2" <<SCRIPT
#!/bin/sh
${3:-}
exec $loader --library-path $tools/lib --argv0 "\${0##*/}" $tools/real/${1##*/} "\$@"
SCRIPT
  chmod +x "$2"
}

gather_git() {
  mkdir "$new/git-core" "$new/git-templates"
  cp -R /usr/share/git-core/templates/. "$new/git-templates" 2>/dev/null || true
  folders="export GIT_EXEC_PATH=$tools/git-core GIT_TEMPLATE_DIR=\${GIT_TEMPLATE_DIR-$tools/git-templates}"
  for helper in "$(git --exec-path)"/*; do
    if [ -L "$helper" ] || [ -d "$helper" ]; then
      cp -RP "$helper" "$new/git-core/"
    else
      with_own_libraries "$helper" "$new/git-core/${helper##*/}" "$folders"
    fi
  done
  for name in git git-upload-pack git-receive-pack; do
    ln -s ../git-core/git "$new/bin/$name"
  done
}

for name; do
  program=$(command -v "$name") || continue
  program=$(readlink -f "$program")
  case $name:$program in
  git:*) gather_git ;;
  bash:*) with_own_libraries "$program" "$new/bin/bash" ;;
  *:/opt/agents/*)
    # A CLI may call helpers that lie beside it, so its whole package comes along.
    inside=${program#/opt/agents/}
    [ -e "$new/opt/${inside%%/*}" ] || cp -R "/opt/agents/${inside%%/*}" "$new/opt/"
    ln -s "../opt/$inside" "$new/bin/$name"
    ;;
  *) cp "$program" "$new/bin/$name" ;;
  esac
done
cp -L /etc/ssl/certs/ca-certificates.crt "$new/" 2>/dev/null || true
chmod -R a+rX "$new"
# Another runner on the same Docker may have been quicker.
mv -T "$new" "$tools" || [ -d "$tools" ]
