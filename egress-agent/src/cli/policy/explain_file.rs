//! `egress explain file:PATH`: what a sandbox that was started here, by this user, could do with a path.

use std::path::Path;

use anyhow::Context;
use egress_files::{Access, Caller, Cause, Layout, Protected};
use egress_policy::{Agent, Files, Outcome};
use egress_proto::FilesPlan;
use egress_system::user::behind_sudo;
use nix::unistd::{Uid, User};
use serde_json::json;

use super::{Answer, Out};

pub(super) fn run(agent: &Agent, path: &str, state_dir: &Path, out: &mut Out) -> anyhow::Result<Answer> {
    let from_sudo = behind_sudo();
    let home = from_sudo
        .and_then(|uid| User::from_uid(Uid::from_raw(uid)).ok()?)
        .map(|account| ("HOME", account.dir.into()));
    let caller = Caller::new(from_sudo.unwrap_or(Uid::effective().as_raw()), home.as_slice());
    let plan = FilesPlan { key: agent.files().clone(), ..FilesPlan::default() };
    let mut layout = Layout::of(&plan, &caller)?;
    let protected = Protected::find(&mut layout, &plan, &caller);
    let secrets = agent.credentials().map(|credential| credential.file.as_path());
    for own in secrets.chain([state_dir]).map(egress_files::real_path) {
        layout.places.0.retain(|path, _| !path.starts_with(&own));
        layout.places.set(own, Access::Hidden, Cause::Egress);
    }

    let (real, place) =
        layout.places.judge(&caller.expand(&Files::path(path)?).context("the user has no home folder")?);
    let is_watched = place.is_written() && protected.would_move_aside(&real);
    let decision = if place.access == Access::Hidden { Outcome::Deny } else { Outcome::Allow };
    let target = format!("file:{}", real.display());
    let item = json!({"agent": agent.name(), "target": target, "decision": decision, "access": place.access,
        "cause": if is_watched { Cause::Protected } else { place.cause }, "flag": place.flag()});
    let mut lines = vec![format!("{target} for agent {} is {}", agent.name(), place.explain(&real))];
    lines.extend(is_watched.then(|| {
        "  but tools outside run it unasked, so it is moved aside at the end; allow it with --write".into()
    }));
    out.item(&item, &lines)?;
    Ok(if decision == Outcome::Allow { Answer::Yes } else { Answer::No })
}
