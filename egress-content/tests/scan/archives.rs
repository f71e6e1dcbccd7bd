//! Archives that cannot be opened, and the framing of uploads to S3.

use egress_content::scan::{Encoding, Kind, Options, Part, Scanner};

use crate::samples::{self, noise};
use crate::{body, findings, seeded, verdict, wrap};

/// The start of a file in each format, by its name.
pub(crate) fn unsupported_files() -> Vec<(&'static str, Vec<u8>)> {
    let seven_zip =
        [&b"7z\xbc\xaf\x27\x1c\0\x04"[..], &crc32fast::hash(&[9; 20]).to_le_bytes(), &[9; 20]].concat();
    let zip = |flags: u8, method: u8| {
        [&b"PK\x03\x04\x14\0"[..], &[flags, 0, method, 0], &[0; 16], b"\x04\0\0\0.env"].concat()
    };
    let codes = (0..14).fold(0_u128, |codes, index| codes | (65 + index) << (9 * index));
    let headers = [
        ("7z", seven_zip),
        ("rar", b"Rar!\x1a\x07\0\xcf\x90\x73\0\0\x0d\0".into()),
        ("rar", b"Rar!\x1a\x07\x01\0\x33\x92\xb5\xe5\x0a\x01\x05".into()),
        ("encrypted-zip", zip(1, 8)),
        ("zip", zip(0, 9)),
        ("lz4", b"\x04\x22\x4d\x18\x64\x40\xa7".into()),
        ("lzip", b"LZIP\x01\x0c".into()),
        ("lzma", [&b"\x5d\0\0\x80\0"[..], &[0xff; 8], &[0]].concat()),
        ("compress", [&b"\x1f\x9d\x90"[..], &codes.to_le_bytes()].concat()),
    ];
    headers
        .into_iter()
        .map(|(format, header)| (format, [header, noise(&mut seeded(1), 100)].concat()))
        .collect()
}

#[test]
fn an_archive_that_cannot_be_opened_is_undecodable_wherever_a_file_can_be() {
    let mut tar_header = vec![0; 512];
    tar_header[257..262].copy_from_slice(b"ustar");
    let stored_entry = [&b"PK\x03\x04\x0a"[..], &[0; 21], b"\x04\0\0\0file"].concat();
    for (format, file) in unsupported_files() {
        for sent in [
            wrap::json(&wrap::base64(&file)),
            wrap::multipart("", &file),
            wrap::xz(&[&tar_header[..], &file].concat()),
            [&stored_entry[..], &file].concat(),
            file,
        ] {
            let found = findings(&sent).pop().unwrap_or_else(|| panic!("{format} in {sent:?}"));
            assert_eq!(
                (found.kind, found.encodings.last()),
                (Kind::Undecodable, Some(&Encoding::Unsupported(format)))
            );
        }
    }
    let large_window = [&b"\x28\xb5\x2f\xfd\0\x88"[..], &noise(&mut seeded(2), 100)].concat();
    assert_eq!(verdict(Part::Message(&wrap::multipart("", &large_window))), Some(Kind::Undecodable));
}

#[test]
fn a_7z_or_rar_archive_is_found_behind_other_data_at_every_offset() {
    for (format, file) in &unsupported_files()[..5] {
        for offset in 0..70 {
            let sent = [&vec![b'.'; offset], &file[..]].concat();
            assert_eq!(verdict(Part::Message(&sent)), Some(Kind::Undecodable), "{format} at {offset}");
        }
    }
}

#[test]
fn a_program_that_only_knows_the_magic_numbers_is_clean() {
    let constants = b"\x7fELF 7z\xbc\xaf\x27\x1c\0Rar!\x1a\x07\0\xfd7zXZ\0BZh91AY&SYPK\x03\x04PK\x05\x06 LZIP\x01 and more";
    assert_eq!(findings(constants.repeat(3)), []);
}

#[test]
fn bzip2_streams_that_fail_or_hold_little_are_counted_for_their_work() {
    let options = Options { max_decoded: 4 << 20, ..Options::default() };
    let kind = |bytes: &[u8]| Scanner::default().scan(Part::Message(bytes), &options).map(|found| found.kind);
    let tiny = wrap::bzip2(b"some text");
    let failing = [b" ", &tiny[..20], &[0xff; 60]].concat();
    assert_eq!([kind(&tiny.repeat(100)), kind(&failing)], [None, None]);
    for flood in [tiny.repeat(300), failing.repeat(10)] {
        assert_eq!(kind(&flood), Some(Kind::DecodedTooLarge));
    }
}

#[test]
fn aws_chunks_are_joined_whether_or_not_they_are_declared() {
    let rng = &mut seeded(3);
    let token = samples::with_crc(rng, "ghp_");
    let signature = samples::fill(rng, ";chunk-signature={h64}");
    for extension in ["", &signature] {
        let frame = |data: &[u8], checksum: &str| {
            let chunk = |chunk: &[u8]| {
                [format!("{:x}{extension}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat()
            };
            let end = format!("0{extension}\r\nx-amz-checksum-crc32:{checksum}\r\n\r\n");
            data.chunks(17).flat_map(chunk).chain(end.into_bytes()).collect::<Vec<_>>()
        };
        for (text, expected) in [("some text", None), (token.as_str(), Some(Kind::Secret("github-token")))] {
            for coding in ["gzip,aws-chunked", "aws-chunked, gzip", "gzip", "aws-chunked"] {
                let sent = frame(&wrap::gzip(text.as_bytes()), "AAAAAA==");
                assert_eq!(verdict(body(&sent, "", coding)), expected, "{coding}");
            }
            assert_eq!(verdict(body(&frame(text.as_bytes(), "AAAAAA=="), "", "aws-chunked")), expected);
            assert_eq!(verdict(body(&frame(b"some text", text), "", "aws-chunked")), expected);
        }
        // The first part of a large upload ends in the middle of its file.
        let first_part = &wrap::gzip(&noise(rng, 2000))[..1000];
        assert_eq!(verdict(body(&frame(first_part, "AAAAAA=="), "", "aws-chunked")), None);
    }
}
