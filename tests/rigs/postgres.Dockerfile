# Debian's PostgreSQL, started as the official image starts it: as root, with a first server
# that listens only on its socket while it is set up.
ARG BASE
FROM $BASE
RUN apt-get update \
 && mkdir -p /etc/postgresql-common \
 && echo 'create_main_cluster = false' > /etc/postgresql-common/createcluster.conf \
 && apt-get install -y --no-install-recommends -o Dpkg::Options::=--force-confold postgresql locales \
 && localedef -i en_US -f UTF-8 en_US.UTF-8 \
 && ln -s /usr/lib/postgresql/*/bin/* /usr/local/bin/ \
 && printf '%s\n' '#!/bin/sh -e' \
    'if [ "$(id -u)" = 0 ]; then' \
    '  install -d -o postgres -m 700 "$PGDATA"' \
    '  exec setpriv --reuid postgres --regid postgres --clear-groups "$0" "$@"' \
    'fi' \
    'echo "${POSTGRES_PASSWORD:?}" > /tmp/password' \
    'initdb --no-sync --auth-host scram-sha-256 --pwfile /tmp/password' \
    'pg_ctl start -o "-c listen_addresses=" && pg_ctl stop' \
    'echo "host all all all scram-sha-256" >> "$PGDATA/pg_hba.conf"' \
    'exec "$@"' > /entrypoint \
 && chmod +x /entrypoint
ENV PGDATA=/var/lib/postgresql/data
EXPOSE 5432
ENTRYPOINT ["/entrypoint"]
CMD ["postgres", "-c", "listen_addresses=*"]
