//! The credential stores that a sandbox does not see, and the rules which suggest that an agent needs one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::agent::Agent;
use crate::presets::Preset;
use crate::rule::{Origin, Rule};
use crate::target::{SSH_PORT, Target};

/// The places of one kind of credential, from the home folder.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Stores {
    pub about: &'static str,
    pub paths: &'static [&'static str],
}

#[rustfmt::skip]
pub const STORES: &[Stores] = &[
    Stores { about: "ssh and GnuPG", paths: &[".ssh", ".gnupg"] },
    Stores { about: "clouds", paths: &[
        ".aws", ".azure", ".boto", ".config/doctl", ".config/gcloud", ".config/hcloud", ".config/rclone", ".fly",
        ".oci", ".pulumi/credentials.json", ".s3cfg", ".terraform.d", ".terraformrc", ".vault-token",
    ] },
    Stores { about: "Kubernetes and containers", paths: &[
        ".config/containers/auth.json", ".config/helm/registry", ".config/helm/repositories.yaml", ".docker", ".kube",
    ] },
    Stores { about: "git and its hosts", paths: &[
        ".cache/git/credential", ".config/gh", ".config/git/credentials", ".config/glab-cli", ".config/hub",
        ".git-credentials", ".netrc",
    ] },
    Stores { about: "registries; .npmrc and .yarnrc.yml lose only their tokens", paths: &[
        ".cache/huggingface/stored_tokens", ".cache/huggingface/token", ".cargo/credentials", ".cargo/credentials.toml",
        ".config/composer/auth.json", ".config/pypoetry/auth.toml", ".gem/credentials", ".local/share/uv/credentials",
        ".npmrc", ".pypirc", ".yarnrc.yml",
    ] },
    Stores { about: "keyrings and passwords", paths: &[
        ".config/1Password", ".config/Bitwarden", ".config/op", ".config/sops", ".local/share/keyrings",
        ".local/share/kwalletd", ".local/share/python_keyring", ".my.cnf", ".password-store", ".pgpass", ".pki",
        ".Xauthority",
    ] },
    Stores { about: "browsers and mail", paths: &[
        ".config/BraveSoftware", ".config/chromium", ".config/google-chrome", ".config/google-chrome-beta",
        ".config/google-chrome-unstable", ".config/microsoft-edge", ".config/mozilla", ".config/opera", ".config/vivaldi",
        ".librewolf", ".mozilla", ".thunderbird", ".var/app", "snap/chromium", "snap/firefox", "snap/thunderbird",
    ] },
    Stores { about: "histories", paths: &[
        ".bash_history", ".histfile", ".local/share/atuin", ".local/share/fish/fish_history", ".mysql_history",
        ".node_repl_history", ".psql_history", ".python_history", ".sh_history", ".sqlite_history", ".zhistory",
        ".zsh_history",
    ] },
    Stores { about: "agents' log-ins and keys", paths: &[
        ".claude.json", ".claude.json.backup", ".claude/.credentials.json", ".claude/backups", ".codex/.credentials.json",
        ".codex/auth.json", ".config/anthropic", ".config/cursor/auth.json", ".config/github-copilot", ".gemini/.env",
        ".gemini/oauth_creds.json", ".local/share/opencode/auth.json",
    ] },
];

/// A rule for a host below one of these suggests the store.
const CLOUDS: [(&str, &str); 4] = [
    ("amazonaws.com", ".aws"),
    ("azure.com", ".azure"),
    ("core.windows.net", ".azure"),
    ("googleapis.com", ".config/gcloud"),
];
const KUBERNETES_PORT: u16 = 6443;

/// Something to tell the person, if they have this store and the sandbox does not see it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Hint {
    pub store: PathBuf,
    pub text: String,
}

impl Agent {
    /// One for each hidden store that a rule suggests.
    pub fn store_hints(&self) -> Vec<Hint> {
        let mut hints: Vec<Hint> = Vec::new();
        for (rule, store) in self.allow_rules().filter_map(|rule| Some((rule, suggested_store(rule)?))) {
            let path = Path::new("~").join(store);
            let is_shown =
                |read: &PathBuf| read == Path::new("/") || path.starts_with(read) || read.starts_with(&path);
            if !self.files().read.iter().any(is_shown)
                && hints.iter().all(|hint| hint.store != Path::new(store))
            {
                let text = format!(
                    "`{rule}` may need ~/{store}, which is hidden; to show it, add: files: {{read: [~/{store}]}}"
                );
                hints.push(Hint { store: store.into(), text });
            }
        }
        hints
    }

    /// One for each of its presets' clients whose log-in rotates.
    pub fn log_in_hints(&self) -> BTreeSet<Hint> {
        let hint = |rule: &Rule| {
            let Origin::Preset(name) = rule.origin else { return None };
            let preset = Preset::named(name).ok()?;
            let text = format!(
                "your log-in for `{}` stays hidden, as a refresh in the sandbox would sign you out; sign in once \
                 inside, and agent {} keeps that",
                preset.program?,
                self.name()
            );
            Some(Hint { store: preset.log_in?.into(), text })
        };
        self.allow_rules().filter_map(hint).collect()
    }
}

fn suggested_store(rule: &Rule) -> Option<&'static str> {
    let has_port = |wanted| rule.ports().any(|(port, _)| port == wanted);
    if matches!(rule.origin, Origin::Preset(_)) || rule.payload().credential.is_some() {
        None
    } else if has_port(SSH_PORT) {
        Some(".ssh")
    } else if has_port(KUBERNETES_PORT) {
        Some(".kube")
    } else {
        let Target::Host(pattern) = &rule.target else { return None };
        let name = pattern.to_string();
        CLOUDS.iter().find(|(suffix, _)| name.ends_with(&format!(".{suffix}"))).map(|(_, store)| *store)
    }
}
