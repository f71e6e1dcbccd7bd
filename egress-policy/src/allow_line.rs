//! One line under `allow`: a destination, a Unix socket or a preset.

use std::path::PathBuf;
use std::str::FromStr;

use crate::decision::Protocol;
use crate::error::Invalid;
use crate::presets::Preset;
use crate::syntax::{TargetSpec, socket_path};
use crate::target::{DNS_PORT, Target};

/// Anything that one line under `allow` can be.
pub(crate) enum AllowLine {
    Network(TargetSpec),
    Unix(PathBuf),
    Preset(&'static Preset),
}

impl FromStr for AllowLine {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<AllowLine, Invalid> {
        match text.trim().split_once(':') {
            Some((kind, path)) if kind.eq_ignore_ascii_case("unix") => {
                socket_path(path.trim()).map(AllowLine::Unix)
            }
            Some((kind, name)) if kind.eq_ignore_ascii_case("preset") => {
                Preset::named(name.trim()).map(AllowLine::Preset)
            }
            _ => text.parse().map(AllowLine::Network),
        }
    }
}

/// The `--allow` string that opens this destination, if there can be one.
pub(crate) fn suggest(target: &Target, port: u16, protocol: Protocol) -> Option<String> {
    let text = target.rule_text(port, protocol);
    let Ok(AllowLine::Network(read)) = text.parse() else { return None };
    let reads_back = read.target.check_allowable().is_ok() && read.target.nets() == target.nets();
    (reads_back && port != DNS_PORT).then_some(text)
}
