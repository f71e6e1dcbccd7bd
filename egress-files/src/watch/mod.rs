//! Looks after the protected files while the command runs, and settles them once it has ended.

mod appeared;
mod copy;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use egress_proto::wording::for_a_shell;
use egress_system::held::Held;

use crate::layout::Places;
use crate::protected::Protected;
use crate::survey::Reach;
use appeared::Finder;
use copy::ConfigCopy;

/// The working folder is searched whole for about one part of the time in this many.
const DUTY: u32 = 200;
const FIRST_WHOLE_SEARCH: Duration = Duration::from_secs(2);
/// Past this many, files are still moved aside, but no longer reported one by one.
const MAX_REPORTED: usize = 200;

/// Something for the log and the alerts.
pub struct Appeared {
    pub path: PathBuf,
    pub advice: String,
}

pub struct Watch {
    protected: Protected,
    places: Places,
    copies: Vec<ConfigCopy>,
    reported: BTreeSet<PathBuf>,
    next_whole_search: Instant,
}

impl Watch {
    /// `copies` holds a folder for each of [`Protected::copies`], named by its index, with the copy as `config`.
    pub fn new(protected: Protected, places: Places, copies: &Held) -> Self {
        let open = |(index, (real, text)): (usize, &(PathBuf, String))| {
            ConfigCopy::new(real, text, copies.below(index.to_string()).ok()?)
        };
        let copies = protected.copies.iter().enumerate().filter_map(open).collect();
        Self {
            protected,
            places,
            copies,
            reported: BTreeSet::new(),
            next_whole_search: Instant::now() + FIRST_WHOLE_SEARCH,
        }
    }

    /// Call it often.
    pub fn carry_settings(&mut self) -> Vec<Appeared> {
        self.copies.iter_mut().filter_map(|copy| copy.exchange(false)).collect()
    }

    pub fn search(&mut self) -> Vec<Appeared> {
        let began = Instant::now();
        let reach = if began < self.next_whole_search { Reach::Near } else { Reach::Whole };
        let found = Finder::new(&self.protected, &self.places).search(reach);
        if reach == Reach::Whole {
            self.next_whole_search = Instant::now() + began.elapsed() * DUTY;
        }
        found.iter().filter_map(|file| self.report(file)).collect()
    }

    /// For when the command's processes are gone. It also returns the lines for the person who ran it.
    pub fn finish(mut self) -> (Vec<Appeared>, Vec<String>) {
        let mut news = Vec::from_iter(self.copies.iter_mut().filter_map(|copy| copy.exchange(true)));
        let mut lines = Vec::from_iter(self.copies.iter().flat_map(ConfigCopy::summary));
        let found = Finder::new(&self.protected, &self.places).search(Reach::Whole);
        news.extend(found.iter().filter_map(|file| self.report(file)));
        // The deepest first, as moving a folder would change the paths in it.
        let moved = Vec::from_iter(found.iter().rev().map(|file| file.settle()));
        let unlisted = moved.len().saturating_sub(MAX_REPORTED);
        lines.extend(moved.into_iter().take(MAX_REPORTED));
        lines.extend((unlisted > 0).then(|| format!("and {unlisted} more")));
        (news, lines)
    }

    fn report(&mut self, file: &appeared::Suspect) -> Option<Appeared> {
        if self.reported.len() >= MAX_REPORTED || !self.reported.insert(file.path.clone()) {
            return None;
        }
        let flag = format!("--write {}", for_a_shell(&file.path.to_string_lossy()));
        Some(Appeared { path: file.path.clone(), advice: format!("{}; allow it with {flag}", file.fate()) })
    }
}
