//! Sets tokens aside for the calls under way, so that parallel calls pass `tokens_per_day` by one call at most.
//!
//! A call starts only while what is spent and what is held is under the limit. One that meets the holds of others
//! waits for them, since those are upper bounds and most of each comes back. In a fleet the lease must also cover the
//! whole hold, and the store keeps to the same rule among hosts.

use std::sync::Arc;

use egress_policy::{Limit, Reason, Tokens};
use tokio::sync::Notify;

use crate::account::Account;
use crate::budget::Budget;

/// One agent's holds.
#[derive(Default)]
pub(crate) struct Holds {
    state: parking_lot::Mutex<State>,
    released: Notify,
}

#[derive(Default)]
struct State {
    held: u64,
    /// The most that one call has used. A call may take in more than its request shows.
    largest: u64,
}

/// Tokens that are set aside until this is dropped.
pub struct TokenHold {
    account: Arc<Account>,
    tokens: u64,
}

impl Budget {
    /// Waits until a call that may use `most` tokens can start. Past the limit, it stops the agent.
    pub async fn hold_tokens(&self, most: u64) -> Result<TokenHold, Reason> {
        let holds = &self.account.holds;
        let mut deadline = None;
        loop {
            // Made before the attempt, so that no release is missed.
            let released = holds.released.notified();
            self.check_tokens()?;
            let limit = self.hard_limit(Limit::Tokens);
            let (need, is_alone) = {
                let mut state = holds.state.lock();
                let tokens = most.max(state.largest).min(u32::MAX.into());
                let taken = self.account.ledger.lock().tokens.saturating_add(state.held);
                let need = self.account.lease_for_a_call(taken, tokens);
                if taken < limit && self.account.leased(Limit::Tokens).is_none_or(|leased| need <= leased) {
                    state.held += tokens;
                    return Ok(TokenHold { account: self.account.clone(), tokens });
                }
                (need, state.held == 0)
            };
            if is_alone {
                self.renew_lease(Limit::Tokens, need, &mut deadline)?;
            } else {
                self.account.ask_for_lease(Limit::Tokens, 0, need);
                released.await;
            }
        }
    }

    /// Stops the agent if it has spent its tokens.
    pub fn check_tokens(&self) -> Result<(), Reason> {
        self.check_not_stopped()?;
        // A lease can reach past the limit, for the sake of one call.
        if self.account.usage_against_budget().of(Limit::Tokens) >= self.hard_limit(Limit::Tokens) {
            return Err(self.exceed(Limit::Tokens));
        }
        let mut deadline = None;
        loop {
            let spent = self.account.ledger.lock().tokens;
            if spent
                < self.hard_limit(Limit::Tokens).min(self.account.leased(Limit::Tokens).unwrap_or(u64::MAX))
            {
                return Ok(());
            }
            self.make_room(Limit::Tokens, spent.saturating_add(1), &mut deadline)?;
        }
    }
}

impl Holds {
    pub(crate) fn set_aside(&self) -> u64 {
        self.state.lock().held
    }

    /// Has the calls that wait look again.
    pub(crate) fn wake(&self) {
        self.released.notify_waiters();
    }
}

impl Account {
    pub fn spend_tokens(&self, tokens: Tokens) {
        let mut ledger = self.ledger.lock();
        ledger.tokens = ledger.tokens.saturating_add(tokens.total());
        drop(ledger);
        self.services.record.count_tokens(&self.name, tokens);
    }
}

impl TokenHold {
    /// Ends the hold of a call whose tokens are spent.
    pub fn settle(self, used: Tokens) {
        let mut state = self.account.holds.state.lock();
        state.largest = state.largest.max(used.total());
    }
}

impl Drop for TokenHold {
    fn drop(&mut self) {
        self.account.holds.state.lock().held -= self.tokens;
        self.account.holds.released.notify_waiters();
    }
}
