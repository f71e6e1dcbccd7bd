//! What confined files cost: git and cargo at work, and a whole run in a small and in a large repository.

use egress_tests::load::{self, Client, LOAD, Options, Work, interleave};
use egress_tests::{ALICE, Cmd, LabBuilder};

use crate::table::{Bound::AtMost, Row};

const HOME: &str = "/home/alice";

pub(crate) fn run(options: &Options) -> Vec<Row> {
    let lab = load::lab_with(LabBuilder::share_rust);
    lab.sh(&format!("install -d -o alice /var/lib/home; mount --bind /var/lib/home {HOME}"))
        .output()
        .assert_success();
    let projects = lab.write("/srv/projects", include_str!("projects.sh"));
    lab.command(projects).arg(options.pick(50, 1).to_string()).user(ALICE).output().assert_success();
    lab.write(
        "/srv/build",
        "#!/bin/sh\nrm -rf target; PATH=/srv/rust/bin:$PATH exec cargo build --quiet --offline",
    );
    load::policy(&lab, &["bot: {users: [alice]}", "open: {users: [alice], files: {write: [/], read: [/]}}"]);
    let _daemon = lab.daemon();
    let enter = |command: Cmd, project| {
        Client::start(command.with(|command| command.current_dir(format!("{HOME}/{project}"))))
    };
    let unconfined = |project| enter(lab.command(LOAD).user(ALICE), project);

    let mut rows = Vec::new();
    for (work, project, line, rounds) in [
        ("`git status`, 50,000 files", "large", "git status --short", 101),
        ("`cargo build`, 20 crates from the home folder", "small", "/srv/build", 21),
    ] {
        let mut clients =
            [enter(lab.sandbox_of(ALICE).agent("bot").command(LOAD), project), unconfined(project)];
        let [confined, bare] = interleave(options.pick(rounds, 1), |turn| {
            clients[turn].time(&Work::command(line).times(1)) / 1e3
        });
        rows.push(Row::new(work, confined, "ms").against("unconfined", bare, AtMost(1.03)));
    }
    for project in ["small", "large"] {
        let mut client = unconfined(project);
        let [confined, open] = interleave(options.pick(15, 1), |turn| {
            client.time(
                &Work::command(&format!("egress-run --agent {} -- true", ["bot", "open"][turn])).times(5),
            ) / 1e3
        });
        let goal = (project == "small").then_some(AtMost(open + 5.0));
        rows.push(
            Row::new(format!("`egress-run -- true` in a {project} repository"), confined, "ms")
                .goal(goal)
                .beside("`write: [/]`", open),
        );
    }
    rows
}
