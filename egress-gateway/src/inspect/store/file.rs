//! `shown/AGENT.bin`: a line that names the format, the key of the hashes, and then entries of eight bytes.
//!
//! Any start of that file reads as a shorter history, so `checksums/AGENT` says how long it was and what its
//! SHA-256 was then. It has two lines, and either may match: they differ only while the file is being replaced.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use egress_content::scan::Entry;
use egress_system::files::make_folder;
use sha2::{Digest, Sha256};

const FORMAT: &[u8] = b"egress shown v1\n";

pub(super) type HashKey = [u8; 16];

pub(super) struct ShownFile {
    pub(super) path: PathBuf,
    checksum_path: PathBuf,
    stored: Checksum,
    /// The file and its checksum. `None` until the first write, which replaces the file and so drops a torn last entry.
    open: Option<Arc<[File; 2]>>,
    /// The file that another daemon writes, and how far it has been read.
    followed: Option<(File, u64)>,
}

#[derive(Clone, Default)]
struct Checksum {
    length: usize,
    hash: Sha256,
}

impl ShownFile {
    pub(super) fn new(state_dir: &Path, agent: &str) -> Self {
        Self {
            path: state_dir.join("shown").join(format!("{agent}.bin")),
            checksum_path: state_dir.join("checksums").join(agent),
            stored: Checksum::default(),
            open: None,
            followed: None,
        }
    }

    /// The key and the entries, or `None` if nothing was ever stored. The error says what is wrong with the file.
    pub(super) fn read(&mut self) -> Result<Option<(HashKey, Vec<u8>)>, String> {
        let found = |path| match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(|error| format!("cannot be read ({error})")),
        };
        let (stored, checksums) = (found(&self.path)?, found(&self.checksum_path)?);
        let expected = checksums.as_deref().map(parse_checksums);
        let matches = |bytes: &[u8]| {
            expected.iter().flatten().any(|(length, hash)| {
                bytes.get(..*length).is_some_and(|start| hex::encode(Sha256::digest(start)) == *hash)
            })
        };
        let Some(stored) = stored else {
            return if expected.is_none() || matches(&[]) { Ok(None) } else { Err("is missing".into()) };
        };
        let parts = stored.strip_prefix(FORMAT).and_then(<[u8]>::split_first_chunk);
        let (key, entries) = parts.ok_or("is damaged, or from a later release")?;
        self.stored = Checksum::of(&stored);
        if expected.as_ref().is_none_or(Vec::is_empty) && !entries.is_empty() {
            // If this fails, the next write makes it.
            let _ = self.open_checksum().and_then(|file| write_checksums(&file, [&self.stored; 2]));
        } else if !matches(&stored) {
            // A file is first written for a value, so one that has only its header was cut.
            return Err("has been cut short or changed".into());
        }
        Ok(Some((*key, entries.into())))
    }

    /// The entries that another daemon has added since the last call, or all if it has replaced the file.
    pub(super) fn follow(&mut self, key: &HashKey) -> io::Result<Vec<u8>> {
        let named = match self.path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            named => named?,
        };
        let is_current =
            |(file, _): &(File, u64)| file.metadata().is_ok_and(|open| open.ino() == named.ino());
        let (file, read) = match self.followed.take().filter(is_current) {
            Some(followed) => followed,
            None => {
                let (file, header) = (File::open(&self.path)?, [FORMAT, key].concat());
                let mut found = vec![0; header.len()];
                file.read_exact_at(&mut found, 0)?;
                if found != header {
                    return Err(io::Error::other("it has another key or format"));
                }
                (file, header.len() as u64)
            }
        };
        let mut entries = vec![
            0;
            file.metadata()?.len().saturating_sub(read) as usize / size_of::<Entry>()
                * size_of::<Entry>()
        ];
        file.read_exact_at(&mut entries, read)?;
        self.followed = Some((file, read + entries.len() as u64));
        Ok(entries)
    }

    /// Whether what was stored is no longer there under its name.
    pub(super) fn has_shrunk(&self) -> bool {
        self.path.metadata().map_or(0, |file| file.len()) < self.stored.length as u64
    }

    pub(super) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub(super) fn files(&self) -> Option<Arc<[File; 2]>> {
        self.open.clone()
    }

    /// The file must be open. An error closes it, and then only [`ShownFile::replace`] can write.
    pub(super) fn append(&mut self, entries: &[Entry]) -> io::Result<()> {
        let open = self.open.take().ok_or_else(|| io::Error::other("it is not open"))?;
        let [file, checksums] = &*open;
        file.write_all_at(entries.as_flattened(), self.stored.length as u64)?;
        self.stored.add(entries.as_flattened());
        write_checksums(checksums, [&self.stored; 2])?;
        self.open = Some(open);
        Ok(())
    }

    pub(super) fn replace(&mut self, key: &HashKey, entries: &[Entry]) -> io::Result<()> {
        self.open = None;
        let (content, draft) =
            ([FORMAT, key, entries.as_flattened()].concat(), self.path.with_added_extension("new"));
        let mut file = create(&draft, true)?;
        file.write_all(&content)?;
        file.sync_data()?;
        let (new, checksums) = (Checksum::of(&content), self.open_checksum()?);
        write_checksums(&checksums, [&self.stored, &new])?;
        fs::rename(&draft, &self.path)?;
        self.stored = new;
        write_checksums(&checksums, [&self.stored; 2])?;
        self.open = Some(Arc::new([file, checksums]));
        Ok(())
    }

    pub(super) fn remove(&mut self) -> io::Result<()> {
        self.open = None;
        [&self.path, &self.checksum_path]
            .into_iter()
            .try_for_each(|path| egress_system::files::remove_file(path))?;
        self.stored = Checksum::default();
        Ok(())
    }

    fn open_checksum(&self) -> io::Result<File> {
        create(&self.checksum_path, false)
    }
}

impl Checksum {
    fn of(bytes: &[u8]) -> Self {
        Self { length: bytes.len(), hash: Sha256::new_with_prefix(bytes) }
    }

    fn add(&mut self, bytes: &[u8]) {
        self.length += bytes.len();
        self.hash.update(bytes);
    }
}

/// In place and always as long, so that it needs no room on a full disk.
fn write_checksums(file: &File, checksums: [&Checksum; 2]) -> io::Result<()> {
    let line = |sum: &Checksum| format!("{:020} {}\n", sum.length, hex::encode(sum.hash.clone().finalize()));
    file.write_all_at(checksums.map(line).concat().as_bytes(), 0)
}

fn parse_checksums(bytes: &[u8]) -> Vec<(usize, String)> {
    let parse = |line: &str| {
        let (length, hash) = line.split_once(' ').filter(|(_, hash)| hash.len() == 64)?;
        Some((length.parse().ok()?, hash.to_owned()))
    };
    String::from_utf8_lossy(bytes).lines().filter_map(parse).collect()
}

fn create(path: &Path, truncate: bool) -> io::Result<File> {
    path.parent().filter(|folder| !folder.exists()).map_or(Ok(()), |folder| make_folder(folder, 0o700))?;
    File::options().write(true).create(true).truncate(truncate).mode(0o600).open(path)
}
