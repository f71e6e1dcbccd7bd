//! The daemon's types that its parsers name, without their clocks and memory shares.

use bytes::Bytes;

pub const PATIENCE: std::time::Duration = std::time::Duration::MAX;

#[derive(Debug, PartialEq)]
pub enum Opening {
    Incomplete,
    Named(String),
    Unnamed,
    Malformed,
}

pub struct Objection;
pub struct Pace;
pub struct Room;
pub struct Buffer(Vec<u8>);

pub enum Unread {
    PeerLeft,
}

impl Objection {
    pub fn new(_: egress_policy::Reason, _: &str) -> Self {
        Self
    }

    pub fn too_large(_: usize) -> Self {
        Self
    }

    pub fn of(_: &egress_content::scan::Finding) -> Self {
        Self
    }

    pub fn within(self, _: &str) -> Self {
        self
    }
}

impl From<Objection> for Unread {
    fn from(_: Objection) -> Self {
        Self::PeerLeft
    }
}

impl From<std::io::Error> for Unread {
    fn from(_: std::io::Error) -> Self {
        Self::PeerLeft
    }
}

impl Pace {
    pub fn start() -> Self {
        Self
    }

    pub async fn wait<T>(&self, next: impl Future<Output = T>) -> Result<T, Objection> {
        Ok(next.await)
    }

    pub async fn excuse<T>(&mut self, wait: impl Future<Output = T>) -> T {
        wait.await
    }

    pub fn earn(&mut self, _: usize) {}
}

impl Room {
    pub fn buffer(&self) -> Buffer {
        Buffer(Vec::new())
    }
}

impl Buffer {
    pub async fn wait_for_space(&mut self, _: usize, _: Option<usize>, _: usize) -> Result<(), Objection> {
        Ok(())
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<(), Objection> {
        self.0.extend(bytes);
        Ok(())
    }

    pub fn take(&mut self) -> Bytes {
        std::mem::take(&mut self.0).into()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn as_ref(&self) -> &[u8] {
        &self.0
    }

    pub fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
