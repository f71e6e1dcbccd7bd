//! `egress files`: shows and settles what an agent has written to its layer in place of the home folder.

mod layer;
mod show;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use egress_audit::inert;
use egress_files::real_path;
use egress_system::instance::Instance;
use egress_system::user::behind_sudo;
use nix::unistd::{Uid, User};

use super::{Answer, Common};
use layer::Layer;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show and settle what agents have written in place of your home folder
    #[command(subcommand)]
    Files(Action),
}

#[derive(clap::Subcommand)]
pub(super) enum Action {
    /// List the writes that are held
    #[command(after_help = "Examples:\n  egress files ls\n  egress files ls --all --agent coder")]
    Ls(Choice),
    /// Show how they differ from the real files, and exit 1 if any does
    #[command(after_help = "Examples:\n  egress files diff\n  egress files diff ~/.bashrc")]
    Diff(Choice),
    /// Write what is held at a path to the real files
    #[command(
        after_help = "Read it first: it then runs outside the sandbox.\n\nExample:\n  egress files apply ~/notes.txt"
    )]
    Apply {
        #[command(flatten)]
        choice: Choice,
        /// Also replace a real file that has changed since the agent wrote its own
        #[arg(long)]
        force: bool,
    },
    /// Throw away what is held at a path, or the whole layer with its caches and log-ins
    #[command(after_help = "Examples:\n  egress files reset ~/.bashrc\n  egress files reset --agent coder")]
    Reset(Choice),
}

#[derive(clap::Args)]
pub(super) struct Choice {
    /// Only this file or folder
    path: Option<PathBuf>,
    /// Only this agent's layer
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// This user's layers (root only) [default: your own; for root, those of whoever ran sudo, or all]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Also caches, and the state of well-known clients
    #[arg(long)]
    all: bool,
}

impl Command {
    pub(super) fn run(self, common: &Common) -> Result<Answer> {
        let (Self::Files(action), out) = (self, &mut io::stdout().lock());
        let instance = Instance { state_dir: common.state_dir.clone() };
        match action {
            Action::Ls(choice) => show::list(&choice.layers(&instance)?, choice.all, common.json, out),
            Action::Diff(choice) => show::diff(&choice.layers(&instance)?, choice.all, common.json, out),
            Action::Apply { choice, force } => {
                let path = choice
                    .path
                    .as_ref()
                    .context("name the file or folder to apply; `egress files ls` lists them")?;
                let mut layers = choice.layers(&instance)?;
                layers.retain(|(layer, inside)| layer.has(inside));
                let Some((layer, inside)) = of_one_owner(&layers)?.first() else {
                    eprintln!("egress: no write to {} is held", inert(&path.to_string_lossy()));
                    return Ok(Answer::No);
                };
                let applied = layer.apply(inside, choice.all, force)?;
                applied.iter().try_for_each(|change| show::one(layer, change, common.json, out))?;
                Ok(Answer::Yes)
            }
            Action::Reset(choice) => {
                let mut layers = choice.layers(&instance)?;
                layers.retain(|(layer, inside)| layer.has(inside));
                for (layer, inside) in of_one_owner(&layers)? {
                    layer.reset(inside)?;
                    let (agent, path) = (&layer.stored.agent, layer.real_path(inside));
                    match common.json {
                        true => writeln!(
                            out,
                            "{}",
                            serde_json::json!({"agent": agent, "reset": path.to_string_lossy()})
                        )?,
                        false => {
                            writeln!(out, "{agent} now sees the real {}", inert(&path.to_string_lossy()))?
                        }
                    }
                }
                if layers.is_empty() {
                    eprintln!("egress: nothing is held there");
                }
                Ok(if layers.is_empty() && choice.path.is_some() { Answer::No } else { Answer::Yes })
            }
        }
    }
}

impl Choice {
    /// Each with the path in it that was asked for, which is empty for all of it.
    fn layers(&self, instance: &Instance) -> Result<Vec<(Layer, PathBuf)>> {
        let mut layers = Layer::all(instance, self.uid()?)?;
        layers.retain(|layer| self.agent.as_ref().is_none_or(|agent| *agent == layer.stored.agent));
        let Some(path) = &self.path else {
            return Ok(layers.into_iter().map(|layer| (layer, PathBuf::new())).collect());
        };
        let with_path = |layer: Layer| {
            let path = match path.strip_prefix("~") {
                Ok(inside) => User::from_uid(layer.stored.uid.into()).ok()??.dir.join(inside),
                Err(_) => std::path::absolute(path).ok()?,
            };
            // The agent may have written through a link, or have replaced it.
            let named =
                path.parent().zip(path.file_name()).map(|(folder, name)| real_path(folder).join(name));
            let inside = |path: &Path| Some(path.strip_prefix(&layer.stored.folder).ok()?.to_owned());
            let candidates =
                Vec::from_iter(named.into_iter().chain([real_path(&path)]).filter_map(|path| inside(&path)));
            let inside = candidates.iter().find(|inside| layer.has(inside)).or(candidates.first())?.clone();
            Some((layer, inside))
        };
        Ok(layers.into_iter().filter_map(with_path).collect())
    }

    /// `None` for every user.
    fn uid(&self) -> Result<Option<u32>> {
        let own = Uid::effective();
        let Some(name) = &self.user else {
            return Ok(if own.is_root() { behind_sudo() } else { Some(own.as_raw()) });
        };
        let uid = name.parse().ok().or(User::from_name(name)?.map(|user| user.uid.as_raw()));
        let uid = uid.with_context(|| format!("--user: there is no user `{}`", inert(name)))?;
        ensure!(own.is_root() || uid == own.as_raw(), "only root may see another user's layers");
        Ok(Some(uid))
    }
}

/// A change must not reach an agent or a user that was not meant.
fn of_one_owner(layers: &[(Layer, PathBuf)]) -> Result<&[(Layer, PathBuf)]> {
    let owners = BTreeSet::from_iter(layers.iter().map(|(layer, _)| layer.owner()));
    if owners.len() > 1 {
        bail!("that could mean {}; choose with --agent or --user", Vec::from_iter(owners).join(", or "));
    }
    Ok(layers)
}
