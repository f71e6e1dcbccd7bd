//! The programs of the embedded object, and where in the kernel each runs.

use aya_obj::generated::bpf_prog_type;

/// Values of the kernel's `enum bpf_attach_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hook {
    Ingress = 0,
    Egress = 1,
    SockCreate = 2,
    SockOps = 3,
    Connect4 = 10,
    Connect6 = 11,
    Sendmsg4 = 14,
    Sendmsg6 = 15,
    Recvmsg4 = 19,
    Recvmsg6 = 20,
    Getpeername4 = 29,
    Getpeername6 = 30,
    SockRelease = 34,
    Security = 43,
}

pub(super) const NETWORK_PROGRAMS: [(&str, Hook); 13] = [
    ("egress", Hook::Egress),
    ("ingress", Hook::Ingress),
    ("create", Hook::SockCreate),
    ("release", Hook::SockRelease),
    ("tcp_state", Hook::SockOps),
    ("connect4", Hook::Connect4),
    ("connect6", Hook::Connect6),
    ("sendmsg4", Hook::Sendmsg4),
    ("sendmsg6", Hook::Sendmsg6),
    ("recvmsg4", Hook::Recvmsg4),
    ("recvmsg6", Hook::Recvmsg6),
    ("getpeername4", Hook::Getpeername4),
    ("getpeername6", Hook::Getpeername6),
];

/// Each with the security hook that it is for.
pub(super) const SECURITY_PROGRAMS: [(&str, &str); 3] = [
    ("unix_create", "socket_post_create"),
    ("unix_connect", "unix_stream_connect"),
    ("unix_send", "unix_may_send"),
];

impl Hook {
    pub(super) fn program_type(self) -> bpf_prog_type {
        match self {
            Hook::Ingress | Hook::Egress => bpf_prog_type::BPF_PROG_TYPE_CGROUP_SKB,
            Hook::SockCreate | Hook::SockRelease => bpf_prog_type::BPF_PROG_TYPE_CGROUP_SOCK,
            Hook::SockOps => bpf_prog_type::BPF_PROG_TYPE_SOCK_OPS,
            Hook::Connect4
            | Hook::Connect6
            | Hook::Sendmsg4
            | Hook::Sendmsg6
            | Hook::Recvmsg4
            | Hook::Recvmsg6
            | Hook::Getpeername4
            | Hook::Getpeername6 => bpf_prog_type::BPF_PROG_TYPE_CGROUP_SOCK_ADDR,
            Hook::Security => bpf_prog_type::BPF_PROG_TYPE_LSM,
        }
    }
}
