//! An answer of the kernel's that is costly to get, and that a sandbox must not be able to ask for at will.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const FRESH: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Sampled<T>(Mutex<Option<(Instant, Arc<T>)>>);

impl<T> Sampled<T> {
    pub fn get(&self, ask: impl FnOnce() -> Option<T>) -> Option<Arc<T>> {
        let mut sample = self.0.lock();
        if sample.as_ref().is_none_or(|(taken, _)| taken.elapsed() > FRESH) {
            *sample = ask().map(|value| (Instant::now(), Arc::new(value)));
        }
        sample.as_ref().map(|(_, value)| value.clone())
    }
}
