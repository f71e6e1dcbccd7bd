//! Opens a tunnel through the policy's HTTP proxy.

use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use egress_policy::HostName;
use egress_system::policy_file::{FileAccess, LoadedPolicy};
use egress_system::sampled::Sampled;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const MAX_HEAD: usize = 16 << 10;
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Proxy {
    settings: egress_policy::Proxy,
    files: FileAccess,
    /// The header with the password, or why there is none.
    login: Arc<Sampled<Option<Result<String, String>>>>,
}

impl Proxy {
    pub fn of(policy: &LoadedPolicy) -> Option<Self> {
        Some(Self { settings: policy.proxy()?.clone(), files: policy.files.clone(), login: Arc::default() })
    }

    /// Whether a destination is dialled directly.
    pub fn bypasses(&self, host: Option<&HostName>, ip: Option<IpAddr>) -> bool {
        self.settings.bypasses(host, ip)
    }
}

/// A connection whose next byte, either way, belongs to `host`: a name, or an address with no brackets.
pub async fn tunnel(proxy: &Proxy, host: &str, port: u16) -> io::Result<TcpStream> {
    let opened = tokio::time::timeout(TIMEOUT, open(proxy, host, port)).await;
    opened.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())).map_err(|error| {
        io::Error::new(
            error.kind(),
            format!("the proxy {}: {error}", authority(&proxy.settings.host, proxy.settings.port)),
        )
    })
}

async fn open(
    Proxy { settings: proxy, files, login }: &Proxy,
    host: &str,
    port: u16,
) -> io::Result<TcpStream> {
    if !host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:".contains(&byte)) {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "the destination is not a host name"));
    }
    let target = authority(host, port);
    let read = || proxy.credentials_file.as_deref().map(|file| read_login(files, file));
    let login = login.get(|| Some(read())).and_then(|login| (*login).clone());
    let login = login.transpose().map_err(io::Error::other)?.unwrap_or_default();
    let mut stream = TcpStream::connect((proxy.host.as_str(), proxy.port)).await?;
    stream.set_nodelay(true)?;
    stream
        .write_all(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n").as_bytes())
        .await?;
    // The reply's own words stay out of errors: a proxy may echo the request, password included.
    match read_status(&mut stream).await? {
        200..300 => Ok(stream),
        407 => {
            Err(io::Error::new(io::ErrorKind::PermissionDenied, "it answered 407; check `credentials_file`"))
        }
        status => Err(io::Error::new(io::ErrorKind::ConnectionRefused, format!("it answered {status}"))),
    }
}

/// The file is read again while tunnels are opened, so a changed password needs no reload.
fn read_login(files: &FileAccess, file: &Path) -> Result<String, String> {
    let pair = egress_system::secret_file::read(files, file).map_err(|error| format!("{error:#}"))?;
    if !pair.contains(':') {
        return Err(format!("{} should hold user:password", file.display()));
    }
    Ok(format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(pair)))
}

/// Takes the reply's head and no more, since a server that speaks first follows right behind it.
async fn read_status(stream: &mut TcpStream) -> io::Result<u16> {
    let invalid = |cause: &str| io::Error::new(io::ErrorKind::InvalidData, cause);
    let mut head = vec![0; MAX_HEAD];
    let mut taken = 0;
    while taken < MAX_HEAD {
        let seen = match stream.peek(&mut head[taken..]).await? {
            0 => return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it closed without an answer")),
            more => taken + more,
        };
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut reply = httparse::Response::new(&mut headers);
        let (end, status) = match reply.parse(&head[..seen]).map_err(|_| invalid("its answer is not HTTP"))? {
            httparse::Status::Complete(end) => (end, reply.code),
            httparse::Status::Partial => (seen, None),
        };
        taken += stream.read_exact(&mut head[taken..end]).await?;
        if let Some(status) = status {
            return Ok(status);
        }
    }
    Err(invalid("its answer is too long"))
}

fn authority(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    /// Asks a proxy that gives this reply in pieces. Returns what came through, and the request.
    async fn ask(host: &str, password: &str, reply: &[&str]) -> (io::Result<String>, String) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("\u{feff}bot:{password}\r\n")).unwrap();
        let settings = egress_policy::Proxy {
            host: "127.0.0.1".into(),
            port: listener.local_addr().unwrap().port(),
            credentials_file: Some(file.path().into()),
            bypass: Vec::new(),
        };
        let proxy = Proxy { settings, files: FileAccess::default(), login: Arc::default() };
        let client = async {
            let mut text = String::new();
            tunnel(&proxy, host, 22).await?.read_to_string(&mut text).await.map(|_| text)
        };
        let server = async {
            let (mut stream, mut request) = (listener.accept().await.unwrap().0, String::new());
            while !request.ends_with("\r\n\r\n") {
                request.push(stream.read_u8().await.unwrap().into());
            }
            for piece in reply {
                let _ = stream.write_all(piece.as_bytes()).await;
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            request
        };
        tokio::join!(client, server)
    }

    #[tokio::test]
    async fn a_greeting_right_behind_a_split_reply_is_left_for_the_client() {
        let (text, request) =
            ask("2001:db8::1", "pw", &["HTTP/1.1 200 OK\r\nVia: x\r", "\n\r\nSSH-2.0"]).await;
        assert_eq!(text.unwrap(), "SSH-2.0");
        assert!(request.starts_with("CONNECT [2001:db8::1]:22 HTTP/1.1\r\n"), "{request}");
        assert!(request.contains(&format!("Basic {}\r\n", BASE64_STANDARD.encode("bot:pw"))), "{request}");
    }

    #[tokio::test]
    async fn a_refusal_names_its_cause_and_never_the_password() {
        let password = getrandom::u64().unwrap().to_string();
        for (reply, cause) in [
            (format!("HTTP/1.1 407 {password}\r\n\r\n"), "check `credentials_file`"),
            (format!("HTTP/1.0 403 {password}\r\n\r\n"), "answered 403"),
            (format!("{password}\r\n\r\n"), "not HTTP"),
            (format!("HTTP/1.1 200 OK\r\nVia: {}", "x".repeat(MAX_HEAD)), "too long"),
            ("HTTP/1.1 200".into(), "closed"),
        ] {
            let error = ask("git.example", &password, &[&reply]).await.0.unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains(&password), "{error}");
        }
    }
}
