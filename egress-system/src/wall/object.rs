//! The embedded object, with its maps made and its programs ready for the verifier.
//!
//! aya-obj parses and relocates it. aya's own loader is not used, because it always parses all of the kernel's type
//! information, which slows every start.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use anyhow::{Context, Result, anyhow};
use aya_obj::btf::BtfFeatures;
use aya_obj::{EbpfSectionKind, Map};

use super::btf::KernelTypes;
use super::hooks::Hook;
use super::sys::{self, Code};

pub(super) static BYTES: &[u8] = aya::include_bytes_aligned!("egress.bpf.o");

/// Linux 6.1 knows every kind of type, so the object's need no rewriting.
const ALL_KINDS: BtfFeatures = BtfFeatures::new(true, true, true, true, true, true, true, true);
const VERIFIER_LOG_BYTES: usize = 16 << 20;

pub(super) struct Object {
    parsed: aya_obj::Object,
    own_types: OwnedFd,
    kernel_types: KernelTypes,
    /// The programs' instructions name these by number.
    _maps: Vec<(String, OwnedFd, Map)>,
}

impl Object {
    /// Goes on with each of the `kept` maps that the object names. With `debug`, the programs say what they drop.
    pub(super) fn open(debug: bool, kept: &HashMap<String, OwnedFd>) -> Result<Self> {
        let reading = std::thread::Builder::new().spawn(KernelTypes::read)?;
        let mut parsed = aya_obj::Object::parse(BYTES)?;
        let own_types = parsed.fixup_and_sanitize_btf(&ALL_KINDS)?.context("the object has no types")?;
        let own_types = sys::load_types(&own_types.to_bytes()).context("loading the object's types")?;
        let make = |(name, map): (String, Map)| {
            let made = match kept.get(&name) {
                Some(kept) => kept.try_clone(),
                None => sys::create_map(&name, &map, own_types.as_fd()),
            };
            Ok((name.clone(), made.with_context(|| format!("making the map {name}"))?, map))
        };
        let state = parsed.maps.extract_if(|_, map| map.section_kind() != EbpfSectionKind::Rodata);
        let mut maps = state.map(make).collect::<Result<Vec<_>>>()?;

        let kernel_types = reading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        set_constants(&mut parsed, &kernel_types, debug)?;
        for constants in parsed.maps.drain() {
            maps.push(make(constants)?);
        }
        let code_sections: HashSet<_> = parsed.functions.keys().map(|(section, _)| *section).collect();
        let numbered = maps.iter().map(|(name, made, map)| (name.as_str(), made.as_raw_fd(), map));
        parsed.relocate_maps(numbered, &code_sections)?;
        parsed.relocate_calls(&code_sections)?;
        Ok(Self { parsed, own_types, kernel_types, _maps: maps })
    }

    pub(super) fn load(&self, name: &str, hook: Hook) -> Result<OwnedFd> {
        self.verify(name, hook, 0)
    }

    pub(super) fn load_for_security_hook(&self, name: &str, hook: &str) -> Result<OwnedFd> {
        let target = self.kernel_types.function(&format!("bpf_lsm_{hook}"));
        self.verify(name, Hook::Security, target.with_context(|| format!("the kernel has no hook `{hook}`"))?)
    }

    fn verify(&self, name: &str, hook: Hook, target: u32) -> Result<OwnedFd> {
        let program = self.parsed.programs.get(name).with_context(|| format!("the object lacks `{name}`"))?;
        let function = self.parsed.functions.get(&program.function_key()).context("a program has no code")?;
        let code = Code { name, licence: &program.license, function, types: self.own_types.as_fd(), target };
        sys::load_program(&code, hook, &mut []).or_else(|error| {
            // Keeping its account slows the verifier, so only a second try does.
            let mut log = vec![0; VERIFIER_LOG_BYTES];
            sys::load_program(&code, hook, &mut log).map_err(|_| refused(name, &error, &log))
        })
    }
}

fn set_constants(object: &mut aya_obj::Object, kernel: &KernelTypes, debug: bool) -> Result<()> {
    let offset = |structure, field| kernel.offset(structure, field).unwrap_or(0).to_ne_bytes();
    let words = [
        ("TASK_GROUP_LEADER", offset("task_struct", "group_leader")),
        ("TASK_COMM", offset("task_struct", "comm")),
        ("SOCK_UID", offset("sock", "sk_uid")),
        ("WEAKLY_ORDERED", u32::from(!cfg!(target_arch = "x86_64")).to_ne_bytes()),
    ];
    let level = [if debug { u8::MAX } else { 0 }];
    let values = words.iter().map(|(name, word)| (*name, &word[..])).chain([(aya_log::LEVEL, &level[..])]);
    let must_exist = true;
    Ok(object.patch_map_data(values.map(|(name, value)| (name, (value, must_exist))).collect())?)
}

/// The verifier's account runs to thousands of lines, and its complaint is among the last.
fn refused(name: &str, error: &std::io::Error, log: &[u8]) -> anyhow::Error {
    let log = String::from_utf8_lossy(log.split(|byte| *byte == 0).next().unwrap_or_default());
    tracing::debug!("{log}");
    let lines: Vec<_> = log.lines().collect();
    anyhow!("the kernel refused `{name}`: {error}\n{}", lines[lines.len().saturating_sub(12)..].join("\n"))
}
