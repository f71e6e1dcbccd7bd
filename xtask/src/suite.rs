//! The black-box suite: which of its parts run where, as root, with `EGRESS_BIN_DIR` naming the product.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use clap::Args;

use crate::arch::Arch;
use crate::product::{Executables, Product, compile, compile_for};
use crate::shell::{Run, cache, cargo, root, script, source_files};
use crate::{image, package};

const KERNELS: [&str; 2] = ["6.1", "6.12"];
const GUEST_PARTS: &[&str] = &["wall", "service", "image"];
const HOST_PARTS: &[&str] = &["wall", "host"];
/// A part that runs on the host, alone, and only when it is named.
const KUBERNETES: &str = "kubernetes";
/// The parts of `bench` that run an example of a library, which they look for beside their own program.
const LIBRARY_BENCHMARKS: &[(&str, &str, &str)] = &[
    ("scanner", "egress-content", "scan_speed"),
    ("sanitizer", "egress-content", "sanitize_bench"),
    ("audit", "egress-audit", "bench"),
    ("query", "egress-audit", "bench"),
];

#[derive(Args)]
pub(crate) struct Options {
    /// Run the suite on this machine's kernel instead
    #[arg(long)]
    host: bool,
    /// Boot guests of this architecture. Another than this machine's is emulated, and runs no unit tests
    #[arg(long, value_enum, default_value_t = Arch::HOST, conflicts_with = "host")]
    arch: Arch,
    /// Boot only this kernel
    #[arg(long, value_name = "VERSION", value_parser = KERNELS, conflicts_with = "host")]
    kernel: Vec<String>,
    /// Run only this part of the suite: wall, service or image (in a guest), host (with --host), or kubernetes (alone)
    #[arg(long, value_name = "PART")]
    suite: Vec<String>,
    /// Skip the unit tests
    #[arg(long)]
    no_unit: bool,
    /// Run only the tests whose names contain this
    #[arg(value_name = "NAME")]
    filters: Vec<String>,
}

/// The arguments of `bench` and `stress`, which are passed on to the suite's programs of those names.
#[derive(Args)]
pub(crate) struct Load {
    /// Make everything as short as it can be, to check the harness
    #[arg(long)]
    quick: bool,
    /// The length of the soak in `stress`
    #[arg(long, value_name = "N")]
    minutes: Option<u64>,
    /// Run only this part
    #[arg(value_name = "NAME")]
    parts: Vec<String>,
}

impl Options {
    fn parts(&self) -> Result<Vec<&'static str>> {
        let mut parts = choose(if self.host { HOST_PARTS } else { GUEST_PARTS }, &self.suite)?;
        // Another guest would slow down `.ci/run`.
        if self.suite.is_empty() && self.arch == Arch::HOST {
            parts.retain(|part| *part != "image");
        }
        Ok(parts)
    }

    /// Each kernel with each part that runs on it. Only `wall` is about the kernel, so the others run on
    /// the first kernel alone unless `--suite` names them.
    fn guests(&self) -> Result<Vec<(&'static str, &'static str)>> {
        let (kernels, parts) = (choose(&KERNELS, &self.kernel)?, self.parts()?);
        let all = kernels.iter().flat_map(|kernel| parts.iter().map(|part| (*kernel, *part)));
        let runs = |kernel, part| part == "wall" || !self.suite.is_empty() || kernel == kernels[0];
        Ok(all.filter(|&(kernel, part)| runs(kernel, part)).collect())
    }
}

pub(crate) fn test(options: &Options) -> Result<()> {
    if options.suite == [KUBERNETES] {
        return on_cluster(options);
    }
    let parts = options.parts()?;
    let is_cross = options.arch != Arch::HOST;
    if !options.no_unit && !is_cross {
        let workspace = ["test", "--workspace", "--exclude", "egress-tests", "--no-fail-fast", "--"];
        cargo().args(workspace).args(&options.filters).run()?;
    }
    let product = if is_cross { Product::install_for(options.arch)? } else { Product::build()? };
    let mut selection = vec!["--package", "egress-tests"];
    selection.extend(parts.iter().flat_map(|part| ["--test", part]));
    if parts.contains(&"host") {
        selection.push("--examples");
    }
    let tests = compile_for(options.arch, &selection)?;
    if options.host { on_host(options, &product, &tests) } else { in_guests(options, &product, &tests) }
}

/// Runs one of the suite's own programs, such as the demo.
pub(crate) fn run_program(name: &str, args: &[String]) -> Result<()> {
    script("install").arg("suite").run()?;
    let product = Product::build()?;
    let programs = compile(&["--package", "egress-tests", "--bins", "--examples"])?;
    as_root(programs.path_of(name)?, &product).args(args).run()
}

pub(crate) fn run_with_peers(name: &str, load: &Load) -> Result<()> {
    script("install").args(["bench", "valkey"]).run()?;
    let mut args = load.parts.clone();
    if load.quick {
        args.push("--quick".into());
    }
    if let Some(minutes) = load.minutes {
        args.extend(["--minutes".into(), minutes.to_string()]);
    }
    run_program(name, &args)
}

pub(crate) fn bench(load: &Load) -> Result<()> {
    let runs = |part: &str| load.parts.is_empty() || load.parts.iter().any(|named| named == part);
    for (part, package, example) in LIBRARY_BENCHMARKS {
        if runs(part) {
            compile(&["--package", package, "--example", example])?;
        }
    }
    if runs("container") {
        script("install").arg("engines").run()?;
    }
    if runs("dojo") {
        script("install").arg("dojo").run()?;
    }
    run_with_peers("bench", load)
}

fn on_host(options: &Options, product: &Product, tests: &Executables) -> Result<()> {
    script("install").arg("suite").run()?;
    let parts = options.parts()?;
    if parts.contains(&"host") {
        script("install").args(["engines", "monitors", "valkey", "released"]).run()?;
        script("install-clients").run()?;
    }
    let run = |part| as_root(tests.path_of(part)?, product).args(&options.filters).run();
    conclude(parts.iter().map(|part| timed(part.to_string(), || run(part))))
}

fn on_cluster(options: &Options) -> Result<()> {
    let is_for_a_guest = options.arch != Arch::HOST || !options.kernel.is_empty();
    ensure!(!is_for_a_guest, "the {KUBERNETES} part runs on this machine's kernel, not in a guest");
    script("install").args(["suite", "cluster"]).run()?;
    let product = Product::build()?;
    let tests = compile(&["--package", "egress-tests", "--test", KUBERNETES])?;
    let mut run = as_root(tests.path_of(KUBERNETES)?, &product);
    // The kubelet tries again only after many seconds, so some waits are long on any machine.
    run.env("EGRESS_IMAGE", crate::image::build(&product)?)
        .env("EGRESS_TEST_SLOW", "1")
        .args(&options.filters);
    conclude(std::iter::once(timed(KUBERNETES.into(), || run.run())))
}

/// Each part has a guest of its own on each kernel. They run side by side, since an emulated one
/// spends much of its time on a single core.
fn in_guests(options: &Options, product: &Product, tests: &Executables) -> Result<()> {
    options.arch.script("install").arg("vm").run()?;
    for kernel in choose(&KERNELS, &options.kernel)? {
        options.arch.script("vm/kernel").arg(kernel).read()?;
    }
    let guests = options.guests()?;
    let mut paths = vec![product.folder().to_owned()];
    // Without capture, a guest that runs out of time has already shown its failures.
    let mut variables = format!("RUST_TEST_NOCAPTURE=1 EGRESS_BIN_DIR={}", quote(product.folder())?);
    let mut engines = None;
    if options.parts()?.contains(&"service") {
        options.arch.script("install").arg("engines").run()?;
        let name = match options.arch {
            Arch::HOST => "engines".into(),
            other => format!("engines-{}", other.name()),
        };
        let folder = engines.insert(fs::canonicalize(cache()?.join(name))?);
        write!(variables, " EGRESS_ENGINES={}", quote(folder)?)?;
        let deb = package::build(product)?;
        write!(variables, " EGRESS_DEB={}", quote(&deb)?)?;
        paths.push(deb);
    }
    if options.parts()?.contains(&"image") {
        let archive = image::build(product)?;
        write!(variables, " EGRESS_IMAGE={}", quote(&archive)?)?;
        paths.push(archive);
    }
    paths.extend(source_files("*")?);
    let filters = shlex::try_join(options.filters.iter().map(String::as_str))?;

    let boot = |kernel: &str, part: &str| {
        let (work, program) = (tempfile::tempdir()?, tests.path_of(part)?);
        let (job, list) = (work.path().join("job"), work.path().join("paths"));
        let folder = quote(&root().join("tests"))?;
        fs::write(&job, format!("cd {folder} && {variables} {} {filters}\n", quote(program)?))?;
        let engines = engines.as_deref().filter(|_| part == "service");
        let paths = paths.iter().map(PathBuf::as_path).chain([program]).chain(engines);
        fs::write(&list, paths.map(|path| format!("{}\n", path.display())).collect::<String>())?;
        let mut guest = options.arch.script("vm/run");
        guest.arg(kernel).arg(&job).env("EGRESS_VM_LABEL", format!("{kernel} {part}"));
        guest.stdin(File::open(&list)?).run()
    };
    std::thread::scope(|scope| {
        let guests = Vec::from_iter(guests.into_iter().map(|(kernel, part)| {
            scope.spawn(move || timed(format!("{part} on {kernel}"), || boot(kernel, part)))
        }));
        conclude(guests.into_iter().map(|guest| guest.join().unwrap_or(Err("a guest".into()))))
    })
}

/// Returns the name if it fails.
fn timed(name: String, run: impl FnOnce() -> Result<()>) -> Result<(), String> {
    eprintln!("== {name}");
    let start = Instant::now();
    let outcome = run().inspect_err(|error| eprintln!("xtask: {error:#}"));
    eprintln!("== {name} took {} s", start.elapsed().as_secs());
    outcome.map_err(|_| name)
}

/// Goes on after a failure, so that one run shows all of them.
fn conclude(outcomes: impl Iterator<Item = Result<(), String>>) -> Result<()> {
    let failed = Vec::from_iter(outcomes.filter_map(Result::err));
    ensure!(failed.is_empty(), "the suite failed: {}", failed.join(", "));
    Ok(())
}

fn as_root(program: &Path, product: &Product) -> Command {
    let mut command = script("as-root");
    command.current_dir(root().join("tests")).env("EGRESS_BIN_DIR", product.folder()).arg(program);
    command
}

/// Those of `known` that were asked for, or all of them if none was.
fn choose<'a>(known: &[&'a str], asked: &[String]) -> Result<Vec<&'a str>> {
    if let Some(unknown) = asked.iter().find(|name| !known.contains(&name.as_str())) {
        bail!("'{unknown}' is not one of {}", known.join(", "));
    }
    Ok(known.iter().copied().filter(|name| asked.is_empty() || asked.iter().any(|one| one == name)).collect())
}

fn quote(path: &Path) -> Result<String> {
    Ok(shlex::try_quote(&path.to_string_lossy())?.into_owned())
}
