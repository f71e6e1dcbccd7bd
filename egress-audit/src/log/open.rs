//! What is on the disk goes in; a file to write and a key to sign with come out, whatever was lost or damaged.

use std::fs;
use std::path::Path;

use super::active::Active;
use super::gap::{Break, Gap, NEW_LOG};
use super::last_seal::LastSeal;
use super::own::begin_file;
use super::recover::{Repair, Tail};
use crate::keys::Signer;
use crate::line::{Head, Time};
use crate::{Checkpoint, Damage, Error, PublicKey, files, index};

pub(super) struct Opened {
    pub(super) signer: Signer,
    pub(super) active: Active,
    pub(super) checkpoint: Option<Checkpoint>,
    pub(super) repair: Option<Repair>,
    pub(super) damage: Vec<Damage>,
}

pub(super) fn open(dir: &Path, keys_dir: &Path, last_seal: &LastSeal, now: Time) -> Result<Opened, Error> {
    let mut damage = Vec::new();
    let sealed = last_seal.read().unwrap_or_else(|found| {
        damage.push(found);
        None
    });
    let tail = Tail::find(dir)?;
    // A key gets its name only after the log's first record is durable, so a key without a log shows a loss.
    if tail.is_none() && !Signer::path(keys_dir).exists() {
        damage.extend(sealed.map(|sealed| {
            let finding = format!(
                "and its signing key are gone, after record {}, so a new log begins; copy its key.pub off the host",
                sealed.head.seq
            );
            Damage::new(dir, &finding)
        }));
        last_seal.remove();
        let _ = fs::remove_file(dir.join(files::PUBLIC_KEY));
        let signer = Signer::unendorsed(None).map_err(Error::at("make a key in", keys_dir))?;
        let active = begin_with_new_key(dir, keys_dir, Head::default(), &signer, Break::default(), now)?;
        write_public_key(dir, &signer).map_err(Error::at("write in", dir))?;
        return Ok(Opened { signer, active, checkpoint: None, repair: None, damage });
    }

    let end = tail.as_ref().map(|tail| tail.active.head);
    let (head, gap) = match (end, &sealed) {
        (end, Some(sealed)) if end.is_none_or(|end| end.seq < sealed.head.seq) => {
            (sealed.head, Some(Gap::new(end, Some(sealed.head))))
        }
        (Some(end), _) => (end, None),
        // Where it ended is unknown. A log that begins after record 1 fails in any verifier.
        (None, _) => (Head { seq: 1, ..Head::default() }, Some(Gap::new(None, None))),
    };
    damage.extend(gap.map(|gap| gap.damage(dir)));

    // The missing records may have replaced the key that the remaining ones name.
    let wanted = tail.as_ref().and_then(|tail| tail.key.as_deref()).filter(|_| gap.is_none());
    let found = match (Signer::find(keys_dir, wanted)?, &sealed) {
        // Then it is the log's last record that is damaged, and not the key.
        (None, Some(sealed)) => Signer::find(keys_dir, Some(&sealed.key))?,
        (found, _) => found,
    };
    let mut opened = match (tail, found) {
        (Some(tail), Some(signer)) if gap.is_none() => {
            damage.extend(index::remove_if_damaged(&tail.active.path));
            Opened { signer, active: tail.active, checkpoint: tail.checkpoint, repair: tail.repair, damage }
        }
        (tail, found) => {
            if let Some(tail) = tail {
                tail.active.drop_torn_line().map_err(Error::at("write in", dir))?;
            }
            let (signer, active) = match found {
                Some(signer) => {
                    let broken = Break { gap, unendorsed_key: None };
                    let active = begin_durably(dir, head, &signer, broken, now)?;
                    (signer, active)
                }
                None => {
                    damage.push(lost_key(keys_dir, head));
                    let root = PublicKey::read(&dir.join(files::PUBLIC_KEY)).ok();
                    let signer = Signer::unendorsed(root).map_err(Error::at("make a key in", keys_dir))?;
                    let broken = Break { gap, unendorsed_key: Some(signer.public_hex()) };
                    let active = begin_with_new_key(dir, keys_dir, head, &signer, broken, now)?;
                    (signer, active)
                }
            };
            Opened { signer, active, checkpoint: None, repair: None, damage }
        }
    };
    // A public key that went with the whole log needs no word of its own.
    opened.damage.extend(check_public_key(dir, &opened.signer).filter(|_| end.is_some()));
    Ok(opened)
}

/// Writes `key.pub` again if it holds no key. Another key stays there, as evidence.
pub(super) fn check_public_key(dir: &Path, signer: &Signer) -> Option<Damage> {
    let path = dir.join(files::PUBLIC_KEY);
    let finding = match PublicKey::read(&path) {
        Ok(key) if key.hex() == signer.root => return None,
        Ok(_) => {
            "is not the key that began this log; put your own copy back, or remove it and restart the daemon"
                .into()
        }
        Err(_) => match write_public_key(dir, signer) {
            Ok(()) => "was missing or damaged, and is written again; compare it with your own copy".into(),
            Err(error) => {
                format!("is missing or damaged, and cannot be written ({error}); put your own copy back")
            }
        },
    };
    Some(Damage::new(&path, &finding))
}

fn write_public_key(dir: &Path, signer: &Signer) -> std::io::Result<()> {
    fs::write(dir.join(files::PUBLIC_KEY), format!("{}\n", signer.root))
}

fn begin_durably(dir: &Path, head: Head, signer: &Signer, broken: Break, now: Time) -> Result<Active, Error> {
    let (active, folder) = begin_file(dir, head, signer, broken, now).map_err(Error::at("write in", dir))?;
    active.file.sync_data().and_then(|()| folder.sync_all()).map_err(Error::at("sync", dir))?;
    Ok(active)
}

/// The order is forced: the key is durable before the log names it, and the log before the key gets its name.
fn begin_with_new_key(
    dir: &Path,
    keys_dir: &Path,
    head: Head,
    signer: &Signer,
    broken: Break,
    now: Time,
) -> Result<Active, Error> {
    signer.stage(keys_dir).map_err(Error::at("write in", keys_dir))?;
    let active = begin_durably(dir, head, signer, broken, now)?;
    // It may be the good key of another log.
    let path = Signer::path(keys_dir);
    let _ = fs::rename(&path, path.with_added_extension(format!("unusable-{}", head.seq)));
    Signer::commit(keys_dir).map_err(Error::at("write", &path))?;
    // Both folders may be new too.
    fs::File::open(keys_dir.join(".."))
        .and_then(|parent| parent.sync_all())
        .map_err(Error::at("sync", dir))?;
    Ok(active)
}

fn lost_key(keys_dir: &Path, head: Head) -> Damage {
    let finding = format!(
        "was missing, damaged or not this log's key, so records after {} are signed with a new key, and \
         `egress audit verify` fails there; to have it pass again, {NEW_LOG}",
        head.seq
    );
    Damage::new(&Signer::path(keys_dir), &finding)
}
