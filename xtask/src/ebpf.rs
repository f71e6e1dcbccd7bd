//! `egress-ebpf` to the stripped object that `egress-agent` embeds, with the same bytes from any
//! checkout folder.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, cargo, root, script, target_dir};

const OBJECT: &str = "egress-system/src/wall/egress.bpf.o";
const TARGET: &str = "bpfel-unknown-none";

/// Builds the object and puts it where it is committed.
pub(crate) fn write() -> Result<()> {
    let built = build()?;
    let path = root().join(OBJECT);
    // Writing the same bytes again would make cargo rebuild the daemon.
    if fs::read(&path).ok().as_ref() != Some(&built) {
        fs::write(&path, &built).with_context(|| format!("cannot write {OBJECT}"))?;
    }
    println!("{OBJECT}: {} bytes", built.len());
    Ok(())
}

/// Fails unless the committed object is what its source builds.
pub(crate) fn check() -> Result<()> {
    let committed = fs::read(root().join(OBJECT)).with_context(|| format!("cannot read {OBJECT}"))?;
    ensure!(
        build()? == committed,
        "{OBJECT} is not what its source builds; run `cargo xtask build-ebpf` with Rust {} and commit it",
        env!("CARGO_PKG_RUST_VERSION")
    );
    println!("{OBJECT} matches its source");
    Ok(())
}

pub(crate) fn clippy() -> Result<()> {
    cargo_for_bpf("clippy")?.args(["--locked", "--all-features", "--", "-D", "warnings"]).run()
}

fn build() -> Result<Vec<u8>> {
    cargo_for_bpf("build")?.run()?;
    let linked = target_dir().join("ebpf").join(TARGET).join("release/egress-ebpf");
    let stripped = linked.with_extension("o");
    Command::new("llvm-strip-22").arg("--strip-debug").arg(&linked).arg("-o").arg(&stripped).run()?;
    Ok(fs::read(stripped)?)
}

fn cargo_for_bpf(subcommand: &str) -> Result<Command> {
    script("install").arg("ebpf").run()?;
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).read()?;
    let cargo_home = PathBuf::from(env::var_os("CARGO_HOME").context("run this as `cargo xtask`")?);

    let fixed = ["--cfg=bpf_target_arch=\"x86_64\"", "-Cdebuginfo=2", "-Clink-arg=--btf", "-Ctarget-cpu=v3"];
    let mut flags = fixed.map(String::from).to_vec();
    // Or else each copy and each zeroing is a call to a loop over bytes.
    flags.push("-Clink-arg=--disable-expand-memcpy-in-order".into());
    // BTF names source files. Of two prefixes that match, the later one wins.
    let mut remap = |from: PathBuf, to| flags.push(format!("--remap-path-prefix={}={to}", from.display()));
    remap(root(), "/egress");
    remap(target_dir(), "/target");
    for registry in fs::read_dir(cargo_home.join("registry/src"))? {
        remap(registry?.path(), "/crates");
    }
    remap(sysroot.into(), "/rust");

    let mut command = cargo();
    command
        .current_dir(root().join("egress-ebpf"))
        .args([subcommand, "--release", "--target", TARGET, "-Zbuild-std=core", "--target-dir"])
        .arg(target_dir().join("ebpf"))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("RUSTC_WRAPPER", root().join("scripts/rustc-reproducible"))
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(command)
}
