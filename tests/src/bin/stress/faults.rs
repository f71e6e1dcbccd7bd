//! Things go wrong around the daemon. It must fail closed, and recover with no help.

use std::time::{Duration, Instant};

use egress_tests::load::{self, Client, ORIGIN, ORIGIN_IP, Options, Order, Process, Target, Work};
use egress_tests::{Lab, LabBuilder, RESOLVER, Rr, Site, patience};

use crate::check;

const TWO_DAYS: i64 = 2 * 86_400;
const AGENTS: [&str; 3] = ["name", "payload", "direct"];

struct Scene<'a> {
    lab: &'a Lab,
    clients: [Client; 3],
    /// No rule allows it.
    paste: Site,
}

pub(crate) fn run(options: &Options) {
    let lab = load::lab_with(LabBuilder::share_stepped_clock);
    let _origin = load::origin(&lab);
    let allow = |check| format!("allow: [{{host: '*.{ORIGIN}', check: {check}}}]");
    load::policy(
        &lab,
        &[
            &format!("name: {{{}}}", allow("name")),
            &format!("payload: {{{}}}", allow("payload")),
            &format!("direct: {{network: host, {}}}", allow("address")),
        ],
    );
    let daemon = lab.daemon_with_stepped_clock();
    let clients = AGENTS.map(|agent| Client::of(&lab, agent));
    let mut scene = Scene { lab: &lab, clients, paste: lab.site("paste.example") };
    scene.check_works("before", "before any fault");
    scene.dns_down();
    scene.dns_slow(Duration::from_secs(options.pick(4, 1)));
    scene.no_descriptors(Process::of(&daemon), Duration::from_secs(options.pick(10, 2)));
    scene.clock_stepped();

    Client::unconfined(&lab).run(&Work::Connect.times(1).to(Target::http(scene.paste.v4)));
    check(scene.paste.server.visits().len() == 1, "the denied site is reached from outside a sandbox");
    scene.clients.into_iter().for_each(Client::finish);
    lab.assert_log_verifies();
}

/// Makes the lab's internet drop all that is sent to its DNS server, or stop doing so.
pub(crate) fn silence_dns(lab: &Lab, silent: bool) {
    lab.internet
        .ip(&format!("route {} blackhole {RESOLVER} table local\n", if silent { "add" } else { "delete" }));
}

impl Scene<'_> {
    fn dns_down(&mut self) {
        // The daemon's first tick empties the caches.
        std::thread::sleep(Duration::from_secs(1));
        self.clients.iter_mut().for_each(|client| _ = client.run(&order(Work::Lookup, "before")));
        silence_dns(self.lab, true);
        self.clients.iter_mut().for_each(|client| client.begin(&order(Work::Lookup, "down")));
        let errors = self.clients.each_mut().map(|client| client.outcome().first_error.unwrap_or_default());
        check(
            errors.iter().all(|error| error.ends_with("response code 2")),
            format!("DNS down: SERVFAIL, {errors:?}"),
        );
        let known =
            self.clients.iter_mut().all(|client| client.attempt(&order(Work::Lookup, "before")).done == 1);
        check(known, "DNS down: a cached name is still answered");
        self.check_closed("DNS down");
        silence_dns(self.lab, false);
        self.check_works("down", "DNS back");
    }

    fn dns_slow(&mut self, delay: Duration) {
        let until = Instant::now() + delay;
        self.lab.dns.set_with(&format!("slow.{ORIGIN}"), move |_| {
            std::thread::sleep(until.saturating_duration_since(Instant::now()));
            vec![Rr::address(ORIGIN_IP)]
        });
        self.clients.iter_mut().for_each(|client| client.begin(&order(Work::Connect, "slow")));
        let done = self.clients.each_mut().map(|client| client.outcome().done);
        check(done == [1; 3], format!("DNS slow by {delay:?}: clients wait, and get through"));
        self.check_closed("DNS slow");
    }

    fn no_descriptors(&mut self, daemon: Process, lasting: Duration) {
        // As the daemon's own user, since root may lack the capability to set another's limits.
        let (lab, uid) = (self.lab, daemon.status("Uid:"));
        let prlimit = |argument: &str| {
            let line =
                format!("setpriv --reuid {uid} --regid {uid} --clear-groups prlimit --pid {}", daemon.0);
            let output = lab.sh(&format!("{line} {argument}")).output();
            output.assert_success().stdout.trim().to_owned()
        };
        let usual = prlimit("--nofile --output SOFT --noheadings");
        prlimit("--nofile=3:");
        let script = format!("curl -sS --max-time 5 http://{}", self.paste.v4);
        let newcomer = self.lab.sandbox().agent("direct").sh(&script).spawn();
        self.check_closed("no descriptors");
        self.clients.iter_mut().for_each(|client| client.begin(&order(Work::Connect, "before")));
        std::thread::sleep(lasting);
        prlimit(&format!("--nofile={usual}:"));
        // Whether these waited or failed, they must end.
        self.clients.iter_mut().for_each(|client| _ = client.outcome());
        check(!newcomer.finish().status.success(), "no descriptors: a new sandbox does not run unconfined");
        self.check_closed("descriptors back");
        self.check_works("descriptors", "descriptors back");
        let started = self.lab.sandbox().agent("name").command("true").output().status.success();
        check(started, "descriptors back: a new sandbox starts");
    }

    fn clock_stepped(&mut self) {
        let granted = Work::Connect.times(1).to(Target::http(ORIGIN_IP));
        self.lab
            .egress(&format!("grant name {ORIGIN_IP}:80 --for 1h --reason stress"))
            .output()
            .assert_success();
        self.clients[0].run(&granted);
        let mut days = Vec::new();
        for (step, label) in [(TWO_DAYS, "ahead"), (-TWO_DAYS, "behind")] {
            self.lab.step_clock(step);
            // At `payload`, a client whose clock has not moved may refuse the certificate that it is shown.
            let [name, _, direct] =
                self.clients.each_mut().map(|client| client.attempt(&order(Work::Connect, label)).done);
            check(name + direct == 2, format!("clock {label}: allowed work goes on"));
            let record = self.lab.audit().expect(&format!("host={label}.{ORIGIN}"));
            days.push(format!("{:.10}", record["time"].as_str().expect("a record has a time")));
            // By then the daemon has noticed the step.
            std::thread::sleep(Duration::from_secs(1));
            let mut newcomer = Client::of(self.lab, "name");
            let closed =
                [&mut self.clients[0], &mut newcomer].map(|client| client.attempt(&granted).failed == 1);
            check(
                closed == [true; 2],
                format!(
                    "clock {label}: a grant that ran out is closed to an old and a new sandbox, {closed:?}"
                ),
            );
            self.check_closed(&format!("clock {label}"));
        }
        assert!(days[0] > days[1], "the daemon's clock did not move: {days:?}");
        self.lab.step_clock(0);
        self.check_works("ahead", "clock right again, for a name first used while it was ahead");
        self.check_works("behind", "clock right again, for a name first used while it was behind");
    }

    fn check_closed(&mut self, when: &str) {
        let denied = Work::Connect.times(1).to(Target::http(self.paste.v4));
        let refused = self.clients.iter_mut().all(|client| client.attempt(&denied).failed == 1);
        check(
            refused && self.paste.server.visits().is_empty(),
            format!("{when}: nothing reaches a denied site"),
        );
    }

    fn check_works(&mut self, label: &str, when: &str) {
        let mut errors = Vec::new();
        let works = soon(|| {
            errors = self
                .clients
                .iter_mut()
                .flat_map(|client| client.attempt(&order(Work::Connect, label)).first_error)
                .collect();
            errors.is_empty()
        });
        check(works, format!("{when}: every depth of check works {}", errors.join("; ")));
    }
}

fn order(work: Work, label: &str) -> Order {
    work.times(1).to(Target::https(&format!("{label}.{ORIGIN}")))
}

fn soon(mut holds: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + patience() / 4;
    while !holds() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(250));
    }
    true
}
