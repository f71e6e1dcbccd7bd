//! Finds where the credential stores really are, and hides them.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use egress_policy::{PRESETS, STORES};
use egress_proto::FilesPlan;
use egress_system::held::Held;
use egress_system::process::Mount;

use crate::caller::Caller;
use crate::layout::{Access, Cause, Layout, Place};
use crate::resolve::{Resolved, resolve, resolve_from};

/// Each variable moves the part of the home folder that stands beside it.
const MOVED_BY: [(&str, &str); 17] = [
    ("AWS_SHARED_CREDENTIALS_FILE", ".aws"),
    ("AZURE_CONFIG_DIR", ".azure"),
    ("CARGO_HOME", ".cargo"),
    ("CLAUDE_CONFIG_DIR", ".claude"),
    ("CLOUDSDK_CONFIG", ".config/gcloud"),
    ("CODEX_HOME", ".codex"),
    ("DOCKER_CONFIG", ".docker"),
    ("GH_CONFIG_DIR", ".config/gh"),
    ("GNUPGHOME", ".gnupg"),
    ("HISTFILE", ".histfile"),
    ("KUBECONFIG", ".kube"),
    ("NPM_CONFIG_USERCONFIG", ".npmrc"),
    ("PASSWORD_STORE_DIR", ".password-store"),
    ("XAUTHORITY", ".Xauthority"),
    ("XDG_CACHE_HOME", ".cache"),
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
];
/// What uid 0 could read although it has no capability. `initctl` is a pipe that takes orders for the machine.
const OF_ROOT: [&str; 12] = [
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/krb5.keytab",
    "/etc/kubernetes",
    "/etc/letsencrypt",
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/ssh/ssh_host_ecdsa_key",
    "/etc/ssh/ssh_host_ed25519_key",
    "/etc/ssh/ssh_host_rsa_key",
    "/etc/ssl/private",
    "/run/initctl",
];
/// These also say where the registry is, so only their lines with one of [`TOKEN_KEYS`] are hidden.
const WITH_SETTINGS: [&str; 2] = [".npmrc", ".yarnrc.yml"];
const TOKEN_KEYS: [&str; 4] = ["_auth", "_password", "npmAuth", "key="];
const MAX_SETTINGS: u64 = 8 << 10;
/// More entries of a store than this are not looked at for links.
const MAX_ENTRIES: usize = 64;

pub(crate) fn hide(
    layout: &mut Layout,
    plan: &FilesPlan,
    caller: &Caller,
    read: &[Resolved],
    table: &[Mount],
) -> Result<()> {
    let mut hider = Hider { layout, caller, read };
    let aliases = caller.homes.iter().flat_map(|home| other_paths(home, table));
    let homes = Vec::from_iter(
        caller
            .homes
            .iter()
            .cloned()
            .chain(aliases)
            .map(|home| (Held::real(&home).and_then(|home| home.names()).unwrap_or_default(), home)),
    );
    let moves = Vec::from_iter(
        MOVED_BY.iter().flat_map(|(name, part)| caller.paths_in(name).into_iter().map(move |to| (part, to))),
    );
    for store in STORES.iter().flat_map(|stores| stores.paths).map(Path::new) {
        let in_homes = homes.iter().flat_map(|(names, home)| with_backups(home, names, store));
        let moved = moves.iter().filter_map(|(part, to)| {
            Some((store == Path::new(part), resolve(&to.join(store.strip_prefix(part).ok()?))))
        });
        // One that lies in a folder which has been given to the command is the command's own.
        let is_the_commands = |is_named: bool, place: Place| {
            place.is_written() && !(is_named && place.cause == Cause::Temporary)
        };
        let moved = moved
            .filter(|(is_named, moved)| !is_the_commands(*is_named, hider.layout.places.at(&moved.real)));
        let moved = Vec::from_iter(moved.map(|(_, moved)| moved).filter(|moved| moved.real.exists()));
        for found in in_homes.chain(moved) {
            if !plan.key.shown_by_presets.contains(store) || may_rotate(store, &found.real) {
                hider.hide_store(store, found)?;
            }
        }
    }
    let of_root = OF_ROOT.iter().filter(|_| caller.uid == 0).map(PathBuf::from);
    for path in of_root.chain([format!("/tmp/krb5cc_{}", caller.uid).into()]).filter(|path| path.exists()) {
        hider.hide(&resolve(&path).real);
    }
    Ok(())
}

struct Hider<'a> {
    layout: &'a mut Layout,
    caller: &'a Caller,
    read: &'a [Resolved],
}

impl Hider<'_> {
    fn hide_store(&mut self, store: &Path, Resolved { real, links }: Resolved) -> Result<()> {
        let text =
            WITH_SETTINGS.map(Path::new).contains(&store).then(|| Held::real(&real)?.text(MAX_SETTINGS));
        let stand_in = text.and_then(Result::ok).map(|text| without_tokens(&text));
        // A link may lead anywhere, such as a history's to /dev/null.
        let holds_a_home = self.caller.homes.iter().any(|home| home.starts_with(&real));
        if holds_a_home || real.starts_with("/dev") || !self.hide(&real) {
            return Ok(());
        }
        let here = &self.caller.working_folder;
        ensure!(
            !here.starts_with(&real),
            "the working folder is in {0}, which holds credentials and is hidden; show it with --read {0}",
            real.display()
        );
        let mut shown_at = real.clone();
        // With its own link hidden too, the sandbox can make a store of its own there.
        if let Some(link) = links.iter().find(|link| link.file_name() == store.file_name())
            && !self.read.iter().any(|read| read.real.starts_with(&real))
            && self.layout.places.at(link).access == Access::Layered
            && self.hide(link)
        {
            shown_at = link.clone();
        }
        self.layout.stand_ins.extend(stand_in.map(|text| (shown_at, text)));
        self.layout.links.extend(links);
        for entry in fs::read_dir(&real).into_iter().flatten().flatten().take(MAX_ENTRIES) {
            if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                let target = resolve_from(&real, Path::new(&entry.file_name())).real;
                let is_in_use =
                    self.caller.homes.iter().chain([here]).any(|folder| folder.starts_with(&target));
                let is_the_users = target
                    .metadata()
                    .is_ok_and(|found| (found.is_file() || found.is_dir()) && found.uid() == self.caller.uid);
                if is_the_users
                    && !is_in_use
                    && !["/usr", "/etc/ssl/certs", "/opt"].iter().any(|tree| target.starts_with(tree))
                {
                    self.hide(&target);
                }
            }
        }
        Ok(())
    }

    /// Says whether it is hidden, which it is unless the key shows it.
    fn hide(&mut self, path: &Path) -> bool {
        let (start, place) = self.layout.places.find(path);
        let is_named = start == path && place.cause == Cause::Key && place.access == Access::Writable;
        if is_named || self.read.iter().any(|read| path.starts_with(&read.real)) {
            return false;
        }
        // Only a mask can hide what is not there, and still let the command make a file of that name.
        if place.access != Access::Hidden && (place.layer.is_some() || !self.caller.is_a_run || path.exists())
        {
            self.layout.places.set(path, Access::Hidden, Cause::Store);
        }
        true
    }
}

/// A store in one home folder, and each of that folder's `names` that looks like a backup of it.
fn with_backups(home: &Path, names: &[OsString], store: &Path) -> Vec<Resolved> {
    let is_a_backup = |name: &&OsString| {
        let suffix = name.as_encoded_bytes().strip_prefix(store.as_os_str().as_encoded_bytes());
        // `.docker-compose.yml` is no backup of a folder.
        suffix.and_then(<[u8]>::first).is_some_and(|first| b".-~".contains(first))
            && home.join(name).is_dir() == home.join(store).is_dir()
    };
    names
        .iter()
        .filter(is_a_backup)
        .map(Path::new)
        .chain([store])
        .map(|path| resolve_from(home, path))
        .collect()
}

/// Where else the same folder shows, as when `/data/home` is also mounted at `/home`.
fn other_paths(folder: &Path, table: &[Mount]) -> Vec<PathBuf> {
    let id = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let own = table
        .iter()
        .filter(|mount| folder.starts_with(&mount.point))
        .max_by_key(|mount| mount.point.as_os_str().len());
    let Some((own, inside)) =
        own.and_then(|own| Some((own, own.source.join(folder.strip_prefix(&own.point).ok()?))))
    else {
        return Vec::new();
    };
    let of_its_disk = table.iter().filter(|mount| mount.device == own.device);
    let paths =
        of_its_disk.filter_map(|mount| Some(mount.point.join(inside.strip_prefix(&mount.source).ok()?)));
    paths.filter(|path| path != folder && id(path).is_some() && id(path) == id(folder)).collect()
}

/// Whether a client's log-in holds anything but a plain API key. One that is missing may come to.
fn may_rotate(store: &Path, real: &Path) -> bool {
    let is_a_key = || {
        let log_in: serde_json::Value =
            serde_json::from_str(&Held::real(real).ok()?.text(MAX_SETTINGS).ok()?).ok()?;
        Some(log_in["tokens"].is_null())
    };
    PRESETS.iter().any(|preset| preset.log_in.map(Path::new) == Some(store)) && is_a_key() != Some(true)
}

/// A line that takes its token from a variable has none of its own.
fn without_tokens(text: &str) -> String {
    let has_a_token = |line: &&str| {
        let has_a_password = line
            .split_once("://")
            .is_some_and(|(_, rest)| rest.split('/').next().is_some_and(|host| host.contains('@')));
        let is_a_variable = line.split_once("${").is_some_and(|(key, rest)| {
            key.trim_end_matches(['"', '\'', ' ']).ends_with(['=', ':']) && !rest.contains(":-")
        });
        has_a_password || TOKEN_KEYS.iter().any(|key| line.replace(" =", "=").contains(key)) && !is_a_variable
    };
    text.split_inclusive('\n').filter(|line| !has_a_token(line)).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_registrys_address_stays_and_its_tokens_go() {
        let kept = "registry=https://npm.corp.example/\r\n//ci.example/:_authToken=${CI_TOKEN}\n";
        let hidden = "//npm.corp.example/:_authToken = abc\n_password=abc\nproxy=http://me:abc@proxy.example/\n  npmAuthToken: abc";
        assert_eq!(super::without_tokens(&format!("{kept}{hidden}")), kept);
    }
}
