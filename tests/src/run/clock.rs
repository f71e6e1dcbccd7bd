//! A daemon whose time of day a test can step, through `examples/stepped_clock.rs`.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use crate::{Daemon, Lab, LabBuilder};

const STEP_FILE: &str = "/srv/clock";
const PRELOAD_FILE: &str = "/etc/ld.so.preload";

impl LabBuilder {
    /// For [`Lab::daemon_with_stepped_clock`].
    pub fn share_stepped_clock(self) -> Self {
        let program = std::env::current_exe().expect("find this program");
        let examples = program.ancestors().map(|folder| folder.join("examples")).find(|path| path.is_dir());
        self.share(examples.expect("`cargo xtask` has built the library"), "/srv/examples")
    }
}

impl Lab {
    /// The helper and the daemon alone see the steps of [`Lab::step_clock`].
    pub fn daemon_with_stepped_clock(&self) -> Daemon {
        self.write(STEP_FILE, 0_i64.to_ne_bytes());
        let preload = self.write(PRELOAD_FILE, "/srv/examples/libstepped_clock.so\n");
        let daemon = self.daemon();
        fs::remove_file(preload).expect("the lab has that file");
        daemon
    }

    /// Puts the daemon's clock this many seconds ahead of the machine's.
    pub fn step_clock(&self, seconds: i64) {
        let file = File::options().write(true).open(STEP_FILE).expect("the daemon has a stepped clock");
        file.write_all_at(&seconds.to_ne_bytes(), 0).expect("write the step");
    }
}
