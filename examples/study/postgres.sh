#!/bin/sh
# PostgreSQL under pgbench, with its data in ./postgres. Make that first, untraced: postgres.sh prepare
set -e
if [ "$(id -u)" = 0 ]; then
    # The server refuses root. The new user may not be able to read this file.
    mkdir -p postgres && chown nobody postgres
    exec setpriv --reuid=nobody --regid=nogroup --clear-groups sh -c "$(cat "$0")" sh "$@"
fi
PATH=$(pg_config --bindir):$PATH
export PGDATA=postgres/data PGHOST=127.0.0.1 PGPORT=5599 PGDATABASE=postgres
if [ "${1:-}" = prepare ]; then initdb --no-sync --locale=C >/dev/null; fi
pg_ctl -s -w -l postgres/log -o "-k '' -c fsync=off" start
trap 'pg_ctl -s -w stop' EXIT
if [ "${1:-}" = prepare ]; then
    pgbench -q -i -s 2
else
    pgbench -n -S -M prepared -t 4000
    psql -c 'select count(distinct aid) from pgbench_accounts'
fi
