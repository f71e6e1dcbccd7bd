#!/bin/bash
# Fills the home folder: a repository with $1 thousand files, and a small one whose crates lie in a hidden folder.
set -eu
cd
mkdir -p Desktop Documents Downloads Music Pictures .config .ssh large small/src small/.vscode
for ((top = 0; top < $1; top++)); do
    mkdir -p "large/$top"/{1..50}
    touch "large/$top"/{1..50}/{1..20}
done
printf '[package]\nname = "small"\nedition = "2024"\n[dependencies]\n' >small/Cargo.toml
for part in part{1..20}; do
    mkdir -p ".sources/$part/src"
    printf '[package]\nname = "%s"\nedition = "2024"\n' "$part" >".sources/$part/Cargo.toml"
    printf 'pub fn f%s() -> String { format!("{:?}", vec![1]) }\n' {1..100} >".sources/$part/src/lib.rs"
    echo "$part.path = \"$HOME/.sources/$part\"" >>small/Cargo.toml
done
echo 'fn main() {}' >small/src/main.rs
for project in large small; do
    git -C "$project" init --quiet
    git -C "$project" add .
    git -C "$project" -c user.name=Alice -c user.email=a@mail.example commit --quiet --message first
done
