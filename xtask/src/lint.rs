//! Every formatter and linter, over every file of its language, with warnings denied.

use std::fs;

use anyhow::{Result, ensure};

use crate::ebpf;
use crate::shell::{Run, cargo, root, script, source_files, target_dir};

pub(crate) fn all() -> Result<()> {
    script("install").arg("lint").run()?;
    cargo().args(["fmt", "--all", "--check"]).run()?;
    cargo().args(["fmt", "--check", "--manifest-path", "egress-ebpf/Cargo.toml"]).run()?;
    cargo().args(["fmt", "--check", "--manifest-path", "fuzz/Cargo.toml"]).run()?;
    cargo().args(["clippy", "--locked", "--workspace", "--all-targets", "--", "-D", "warnings"]).run()?;
    fuzz_clippy()?;
    ebpf::clippy()?;
    documentation()?;
    script("linter").args(["cargo-deny", "--locked", "check", "licenses", "bans"]).run()?;
    helper_dependencies()?;
    shell_scripts()?;
    python()
}

/// In the main workspace's target folder and with its profile, so that both share what they depend on.
fn fuzz_clippy() -> Result<()> {
    cargo()
        .args(["clippy", "--locked", "--manifest-path", "fuzz/Cargo.toml", "--", "-D", "warnings"])
        .env("CARGO_TARGET_DIR", target_dir())
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .run()
}

/// Most comments are on private items, so their links are checked too.
fn documentation() -> Result<()> {
    cargo()
        .args(["doc", "--locked", "--workspace", "--no-deps", "--document-private-items", "--keep-going"])
        .env("RUSTDOCFLAGS", "-D warnings")
        .run()
}

/// What stays root uses no async runtime, TLS, scanner or Rego.
fn helper_dependencies() -> Result<()> {
    let tree = cargo().args(["tree", "--package=egress-helper", "--edges=normal", "--prefix=none"]).read()?;
    for name in tree.lines().filter_map(|line| line.split(' ').next()) {
        let is_barred = ["tokio", "rustls", "egress-content", "regorus"].contains(&name);
        ensure!(!is_barred, "egress-helper depends on {name}");
    }
    Ok(())
}

fn shell_scripts() -> Result<()> {
    let mut scripts = source_files("*")?;
    scripts.retain(|path| {
        let text = fs::read_to_string(path).unwrap_or_default();
        let first = text.lines().next().unwrap_or_default();
        path.extension().is_some_and(|extension| extension == "sh")
            || first.starts_with("#!") && first.ends_with("sh")
    });
    script("linter").args(["shellcheck", "--external-sources"]).args(scripts).run()
}

fn python() -> Result<()> {
    let files = source_files("*.py")?;
    if !files.is_empty() {
        script("linter").args(["ruff", "check", "--no-cache"]).args(&files).run()?;
    }
    // One at a time: they are separate programs, and two may share a name.
    for file in files.iter().filter(|file| {
        !file.components().skip(root().components().count()).any(|part| part.as_os_str() == "tests")
    }) {
        script("linter").args(["mypy", "--strict"]).arg(file).run()?;
    }
    Ok(())
}
