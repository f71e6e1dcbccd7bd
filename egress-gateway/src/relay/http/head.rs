//! Reads the head of a plain HTTP request: which host it is for, and where its body ends. A head that two
//! servers could read differently is malformed.

use std::ops::Range;

use ::http::uri::{Authority, Uri};

pub(crate) const MAX_HEAD: usize = 64 << 10;
const MAX_HEADERS: usize = 128;

#[derive(Debug, PartialEq)]
pub(crate) struct Head {
    pub(crate) length: usize,
    pub(crate) host: Option<String>,
    pub(crate) body: Body,
    /// The line that offers another protocol, and whether that is WebSocket.
    pub(crate) upgrade: Option<(Range<usize>, bool)>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Body {
    Sized(u64),
    Chunked,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Malformed;

/// Whether an empty line ends within the bytes from `searched` on, so that parsing is worth a try.
pub(crate) fn may_be_whole(bytes: &[u8], searched: usize) -> bool {
    let new = &bytes[searched.saturating_sub(2).min(bytes.len())..];
    searched == 0 || new.windows(2).any(|pair| pair == b"\n\n") || new.windows(3).any(|end| end == b"\n\r\n")
}

impl Head {
    /// `None` until all of it is there.
    pub(crate) fn parse(bytes: &[u8]) -> Result<Option<Self>, Malformed> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        let httparse::Status::Complete(length) = request.parse(bytes).map_err(|_| Malformed)? else {
            return Ok(None);
        };
        let only = |name: &str| {
            let mut all = request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
            let first = all.next();
            if all.next().is_some() { Err(Malformed) } else { Ok(first) }
        };
        let has_bare_line_end =
            bytes[0] == b'\n' || bytes[..length].windows(2).any(|pair| pair[1] == b'\n' && pair[0] != b'\r');
        if has_bare_line_end || request.method == Some("CONNECT") {
            return Err(Malformed);
        }

        let host = only("host")?
            .map(|header| Authority::try_from(header.value).map_err(|_| Malformed))
            .transpose()?;
        let target = request.path.unwrap_or_default();
        let elsewhere = !target.starts_with(['/', '*'])
            && (host.is_none() || target.parse::<Uri>().map_err(|_| Malformed)?.authority() != host.as_ref());
        if elsewhere || host.as_ref().is_some_and(|host| host.as_str().contains('@')) {
            return Err(Malformed);
        }
        let body = match (only("content-length")?, only("transfer-encoding")?) {
            (None, None) => Body::Sized(0),
            (Some(size), None) => Body::Sized(number(size.value, 10)?),
            (None, Some(coding))
                if coding.value.eq_ignore_ascii_case(b"chunked") && request.version == Some(1) =>
            {
                Body::Chunked
            }
            _ => return Err(Malformed),
        };
        let upgrade = only("upgrade")?.map(|header| {
            let start = header.name.as_ptr().addr() - bytes.as_ptr().addr();
            let end =
                bytes[start..].iter().position(|byte| *byte == b'\n').map_or(length, |end| start + end + 1);
            (start..end, header.value.eq_ignore_ascii_case(b"websocket"))
        });
        Ok(Some(Self { length, host: host.map(|host| host.host().to_owned()), body, upgrade }))
    }
}

/// The size in a chunk's first line, which comes without its line end.
pub(crate) fn chunk_size(line: &[u8]) -> Result<u64, Malformed> {
    // Servers differ on whether a quoted extension can hold a line end.
    if line.iter().any(|byte| byte.is_ascii_control() || *byte == b'"') {
        return Err(Malformed);
    }
    number(line.split(|byte| *byte == b';').next().unwrap_or_default(), 16)
}

/// Some servers merge trailers into the head.
pub(crate) fn check_trailer(line: &[u8]) -> Result<(), Malformed> {
    let section = [line, b"\r\n\r\n"].concat();
    match httparse::parse_headers(&section, &mut [httparse::EMPTY_HEADER]) {
        Ok(httparse::Status::Complete((_, fields)))
            if !fields.iter().any(|field| field.name.eq_ignore_ascii_case("host")) =>
        {
            Ok(())
        }
        _ => Err(Malformed),
    }
}

fn number(digits: &[u8], radix: u32) -> Result<u64, Malformed> {
    let text = str::from_utf8(digits)
        .ok()
        .filter(|text| text.len() <= 15 && text.chars().all(|digit| digit.is_digit(radix)));
    text.and_then(|text| u64::from_str_radix(text, radix).ok()).ok_or(Malformed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(lines: &str) -> Result<Option<Head>, Malformed> {
        Head::parse(format!("{}\r\n\r\n", lines.replace('|', "\r\n")).as_bytes())
    }

    #[test]
    fn a_head_gives_its_host_its_framing_and_its_offer() {
        let head =
            parse("POST http://a.example:81/x HTTP/1.1|host: a.example:81|Upgrade: h2c|Content-Length: 12")
                .unwrap()
                .unwrap();
        assert_eq!(
            (head.host.as_deref(), head.body, head.upgrade),
            (Some("a.example"), Body::Sized(12), Some((57..71, false)))
        );
    }

    #[test]
    fn what_servers_read_differently_is_malformed() {
        for lines in [
            "GET http://b.example/ HTTP/1.1|Host: a.example",
            "GET / HTTP/1.1|Host: a.example|Host: a.example",
            "GET / HTTP/1.1|Host: b.example@a.example",
            "GET / HTTP/1.1|Host: a.example| b.example",
            "GET / HTTP/1.1|Host : b.example|Host: a.example",
            "GET / HTTP/1.1|X: y\nHost: a.example",
            "PUT / HTTP/1.1|Host: a.example|Content-Length: +5",
            "PUT / HTTP/1.1|Host: a.example|Content-Length: 5|Transfer-Encoding: chunked",
            "PUT / HTTP/1.0|Host: a.example|Transfer-Encoding: chunked",
            "PUT / HTTP/1.1|Host: a.example|Transfer-Encoding: identity, chunked",
            "CONNECT a.example:443 HTTP/1.1|Host: a.example:443",
        ] {
            assert_eq!(parse(lines), Err(Malformed), "{lines}");
        }
        assert!(
            ["0x5", " 5", "5 ", "", "5;a=\"", "fffffffffffffffff"]
                .iter()
                .all(|line| chunk_size(line.as_bytes()).is_err())
        );
    }
}
