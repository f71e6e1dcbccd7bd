//! Carries an admitted connection until it ends, is revoked, or is handed to the next daemon.

use std::io;
use std::os::fd::OwnedFd;

use egress_session::Flow;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tracing::debug;

use super::http;
use super::progress::Progress;
use super::splice::{Ends, reset};
use crate::context::Gateway;
use crate::handed::Handed;
use crate::upstream::dial::dial;
use crate::upstream::route::Route;

pub(crate) async fn dial_and_carry(
    gateway: &Gateway,
    flow: Flow,
    client: TcpStream,
    route: Route,
    progress: Progress,
) {
    let dialled = tokio::select! {
        biased;
        dialled = Box::pin(dial(&route, gateway, flow.admitted())) => dialled,
        _ = flow.revoked() => return reset(&client),
        // The next daemon dials again. The server has had no byte.
        () = gateway.handover.begun() => {
            return hand_over(gateway, flow.hand_over().map(|flow| Handed::Dial { flow, route, progress }), [client]);
        }
    };
    match dialled {
        Ok(server) => carry(gateway, flow, [client, server], progress).await,
        Err(error) => {
            flow.fail(error);
            reset(&client);
        }
    }
}

/// Unless the flow ends in order, both sockets are reset, so that neither side takes a cut for the end.
pub(crate) async fn carry(gateway: &Gateway, flow: Flow, sockets: [TcpStream; 2], progress: Progress) {
    debug!("relaying");
    let Progress { mut read, unwritten, mut http } = progress;
    let [inside, outside] = &sockets;
    let ends = Ends { gateway, flow: &flow, inside, outside, unwritten: unwritten.map(Mutex::new) };
    let work = async {
        match &mut http {
            Some(progress) => Box::pin(http::carry(&ends, &mut read, progress)).await,
            None => Box::pin(ends.carry(&mut read)).await,
        }
    };
    tokio::select! {
        biased;
        ended = work => match ended {
            Ok(()) => return,
            Err(error) => flow.fail(error),
        },
        _ = flow.revoked() => {}
        () = gateway.handover.begun() => {}
    }
    let progress = Progress { read, unwritten: ends.unwritten.map(Mutex::into_inner), http };
    let goes_on = if gateway.handover.has_begun() { flow.hand_over() } else { None };
    hand_over(gateway, goes_on.map(|flow| Handed::Relay { flow, progress }), sockets);
}

/// The sockets are reset if there is nothing to hand over, and also if no daemon takes them.
pub(crate) fn hand_over<const N: usize>(gateway: &Gateway, item: Option<Handed>, sockets: [TcpStream; N]) {
    sockets.iter().for_each(reset);
    let Some(item) = item else { return };
    let sockets: io::Result<_> =
        sockets.into_iter().map(|socket| socket.into_std().map(OwnedFd::from)).collect();
    if let Ok(sockets) = sockets {
        gateway.handover.add(item, sockets);
    }
}
