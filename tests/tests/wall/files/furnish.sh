#!/bin/bash
# Fills the caller's home folder, with a project in ~/code/app.
set -eu
cd
mkdir -p .ssh .aws .config/gh .cache/old Documents dotfiles code/app/{.vscode,.claude,scripts}
for store in .ssh/id_ed25519 .config/gh/hosts.yml .bash_history dotfiles/netrc; do echo secret >"$store"; done
ln -s dotfiles/netrc .netrc
printf 'registry=https://npm.example/\n//npm.example/:_authToken=secret\n' >.npmrc
echo real | tee .bashrc Documents/notes .cache/old/entry >/dev/null
cd code/app
echo real | tee .envrc .vscode/tasks.json .claude/settings.json scripts/lint >/dev/null
git init --quiet
ln -s ../../scripts/lint .git/hooks/pre-push
