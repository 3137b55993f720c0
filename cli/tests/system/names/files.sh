#!/bin/sh
# Runs programs and libraries whose paths lead to other files, or to none. Each ends at once.
set -e
mkdir box
cp first box/app
unshare -m sh -c 'mount -t tmpfs none box; cp second box/app; exec box/app 77001'

cp first app; ./app 77002
cp second app; ./app 77003
cp large new; mv new app; ./app 77004; rm app

cp first.so plugin.so
./loader open ./plugin.so cd / first 77005
./loader open ./plugin.so first 77006 close - sh 'cp second.so plugin.so' open ./plugin.so second 77007
./loader open ./plugin.so sh 'rm plugin.so' second 77008
ln -s first.so alias.so
./loader open ./alias.so first 77009
./loader open ./first.so claim "$PWD/second.so" first 77010
