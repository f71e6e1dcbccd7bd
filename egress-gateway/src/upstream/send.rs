//! Sends a request that is on record, with its credential, and puts the filters on its response.

use http::Response;
use http::request::Parts;

use super::outgoing::{Outgoing, Payload};
use super::reply::Reply;
use super::{range, response, transmit};
use crate::check::admit::Renewal;
use crate::check::request::Case;
use crate::check::stop::Stop;
use crate::check::tokens;

pub(crate) async fn send(
    case: &Case,
    renewal: Renewal,
    mut head: Parts,
    payload: Payload,
) -> Result<Response<Reply>, Stop> {
    if let Some(key) = case.key.as_ref().filter(|_| case.link.tls) {
        head.headers.insert(&key.header, key.value.clone());
    }
    let asks_for_token =
        matches!(&payload, Payload::Whole(body) if tokens::asks_for_token(&head, &body.bytes));
    if case.key.is_some() || asks_for_token {
        response::ask_for_readable(&mut head.headers);
    }
    let window = case.key.as_ref().map(|key| range::widen(&mut head, key.echoes.longest_echo()));
    let body = Outgoing::new(payload, renewal.clearance());
    let response = tokio::select! {
        biased;
        denial = renewal.until_refused(case) => return Err(denial.into()),
        response = transmit::send(case, renewal.clearance(), head, body) => response?,
    };
    let mut response = response::filter(case, response)?;
    if asks_for_token {
        response.body_mut().filter(&case.link.gateway.room, tokens::OAuthResponse::new(&case.link));
    }
    if let Some(window) = window {
        window.narrow(&case.link.gateway.room, &mut response)?;
    }
    Ok(response)
}
