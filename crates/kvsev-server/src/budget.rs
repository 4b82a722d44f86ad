//! The memory that all connections' requests and replies share.
//!
//! A connection takes its part before it reads, parses or fetches, and waits if there is none.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::trimming::Churn;

/// What each connection may hold outside the budget, so that small requests never wait for it.
pub(crate) const ALLOWANCE: usize = 16 << 10;

pub(crate) struct Budget {
    pub(crate) size: usize,
    state: Mutex<State>,
    pub(crate) churn: Arc<Churn>,
}

struct State {
    free: usize,
    /// One connection at a time may go past the budget. So those that hold a part and need more
    /// cannot all wait for each other, and a request that is larger than the budget is served.
    is_overdrawn: bool,
    waiters: VecDeque<Waiter>,
    tickets: u64,
}

struct Waiter {
    bytes: usize,
    ticket: u64,
    reply: oneshot::Sender<Grant>,
}

/// A place in the queue. Dropping it before its turn lets the others move up.
struct Wait(Arc<Budget>, oneshot::Receiver<Grant>);

impl Drop for Wait {
    fn drop(&mut self) {
        if !self.1.is_terminated() {
            self.1.close();
            (self.0).dispense(|state| state.waiters.retain(|waiter| !waiter.reply.is_closed()));
        }
    }
}

/// Dropping it gives it back.
struct Grant {
    budget: Arc<Budget>,
    bytes: usize,
    is_overdraft: bool,
}

impl Budget {
    pub(crate) fn new(size: usize) -> Arc<Self> {
        let state = Mutex::new(State {
            free: size,
            is_overdrawn: false,
            waiters: VecDeque::new(),
            tickets: 0,
        });
        let churn = Arc::new(Churn::new(size));
        Arc::new(Self { size, state, churn })
    }

    pub(crate) fn used(&self) -> usize {
        self.size.saturating_sub(self.state.lock().free)
    }

    pub(crate) fn share(self: &Arc<Self>) -> Arc<Share> {
        let (weight, grant, ticket) = (0, self.grant(0, false), None);
        Arc::new(Share(Mutex::new(Account {
            weight,
            grant,
            ticket,
        })))
    }

    fn grant(self: &Arc<Self>, bytes: usize, is_overdraft: bool) -> Grant {
        Grant {
            budget: Arc::clone(self),
            bytes,
            is_overdraft,
        }
    }

    /// Takes `bytes` if nobody waits who could have them, and `left` more stay free.
    fn try_take(&self, bytes: usize, left: usize) -> bool {
        let mut state = self.state.lock();
        let is_next = state.waiters.iter().all(|waiter| waiter.bytes > self.size);
        let fits = is_next && state.free >= bytes.saturating_add(left);
        state.free -= if fits { bytes } else { 0 };
        fits
    }

    /// The budget goes to those who have waited longest. The overdraft goes to the latest, who need
    /// not then wait for a crowd of clients that have all stopped halfway.
    fn dispense(self: &Arc<Self>, change: impl FnOnce(&mut State)) {
        let (mut state, mut granted) = (self.state.lock(), Vec::new());
        change(&mut state);
        while let Some(first) = state.waiters.iter().position(|it| it.bytes <= self.size)
            && state.waiters[first].bytes <= state.free
            && let Some(waiter) = state.waiters.remove(first)
        {
            state.free -= waiter.bytes;
            granted.push((waiter.reply, self.grant(waiter.bytes, false)));
        }
        if !state.is_overdrawn
            && let Some(latest) =
                (0..state.waiters.len()).max_by_key(|&at| state.waiters[at].ticket)
            && let Some(waiter) = state.waiters.remove(latest)
        {
            state.is_overdrawn = true;
            granted.push((waiter.reply, self.grant(0, true)));
        }
        if !state.waiters.is_empty() {
            self.churn.hurry();
        }
        drop(state);
        // A grant that nobody takes is dropped.
        (granted.into_iter()).for_each(|(waiter, grant)| _ = waiter.send(grant));
    }
}

impl Grant {
    fn give_back(&mut self, bytes: usize, overdraft: bool) {
        (self.bytes, self.is_overdraft) = (self.bytes - bytes, self.is_overdraft && !overdraft);
        if bytes > 0 || overdraft {
            self.budget.churn.add(bytes, overdraft);
            self.budget.dispense(|state| {
                state.free += bytes;
                state.is_overdrawn &= !overdraft;
            });
        }
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        self.give_back(self.bytes, self.is_overdraft);
    }
}

/// One connection's part. Its jobs draw on it too.
pub(crate) struct Share(Mutex<Account>);

struct Account {
    /// The bytes that it holds.
    weight: usize,
    grant: Grant,
    /// When it first waited. It keeps that until it rests, so that asking again makes it no newcomer.
    ticket: Option<u64>,
}

impl Drop for Account {
    fn drop(&mut self) {
        self.grant.budget.churn.add(ALLOWANCE, false);
    }
}

impl Account {
    fn lack(&self, more: usize) -> usize {
        (self.weight.saturating_add(more)).saturating_sub(ALLOWANCE + self.grant.bytes)
    }

    fn try_cover(&mut self, more: usize, left: usize) -> bool {
        let lack = self.lack(more);
        let is_covered = lack == 0 || self.grant.budget.try_take(lack, left);
        self.grant.bytes += if is_covered { lack } else { 0 };
        is_covered
    }
}

impl Share {
    pub(crate) fn weight(&self) -> usize {
        self.0.lock().weight
    }

    /// Notes that it now holds so much, and keeps what it has been granted.
    pub(crate) fn reweigh(&self, weight: usize) {
        self.0.lock().weight = weight;
    }

    /// Notes that it now holds so much, and gives the rest back.
    pub(crate) fn settle(&self, weight: usize) {
        let account = &mut *self.0.lock();
        account.weight = weight;
        let repays = account.grant.is_overdraft && account.try_cover(0, 0);
        let needed = weight.saturating_sub(ALLOWANCE);
        (account.grant).give_back(account.grant.bytes.saturating_sub(needed), repays);
    }

    /// Whether it may hold `more`, which then counts.
    pub(crate) fn try_add(&self, more: usize) -> bool {
        let mut account = self.0.lock();
        let fits = account.grant.is_overdraft || account.try_cover(more, 0);
        account.weight += if fits { more } else { 0 };
        fits
    }

    /// Whether it may hold so much in all.
    pub(crate) fn try_hold(&self, weight: usize) -> bool {
        let more = weight.saturating_sub(self.0.lock().weight);
        self.try_add(more)
    }

    /// [`try_add`](Self::try_add) for what is only faster, and so leaves half of the budget to others.
    pub(crate) fn try_add_spare(&self, more: usize) -> bool {
        let mut account = self.0.lock();
        let half = account.grant.budget.size / 2;
        let fits = account.try_cover(more, half);
        account.weight += if fits { more } else { 0 };
        fits
    }

    /// Waits until [`try_add`](Self::try_add) would take `more`.
    pub(crate) async fn make_room(&self, more: usize) {
        let (reply, granted) = oneshot::channel();
        let mut wait = {
            let account = &mut *self.0.lock();
            if account.grant.is_overdraft || account.try_cover(more, 0) {
                return;
            }
            let bytes = account.lack(more);
            account.grant.budget.dispense(|state| {
                state.tickets += 1;
                let ticket = *account.ticket.get_or_insert(state.tickets);
                state.waiters.push_back(Waiter {
                    bytes,
                    ticket,
                    reply,
                });
            });
            Wait(Arc::clone(&account.grant.budget), granted)
        };
        if let Ok(mut grant) = (&mut wait.1).await {
            let own = &mut self.0.lock().grant;
            own.bytes += std::mem::take(&mut grant.bytes);
            own.is_overdraft |= std::mem::take(&mut grant.is_overdraft);
        }
    }

    /// Waits until it may hold `more`, which then counts.
    pub(crate) async fn add(&self, more: usize) {
        self.make_room(more).await;
        self.0.lock().weight += more;
    }

    /// For when its client has had every reply.
    pub(crate) fn rest(&self) {
        self.0.lock().ticket = None;
    }

    /// Whether it has any of the budget.
    pub(crate) fn is_holding(&self) -> bool {
        let grant = &self.0.lock().grant;
        grant.bytes > 0 || grant.is_overdraft
    }

    /// Whether others wait for the budget.
    pub(crate) fn is_wanted(&self) -> bool {
        !self.0.lock().grant.budget.state.lock().waiters.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use std::pin::Pin;
    use std::task::{Context, Waker};

    use super::*;

    fn is_ready(future: &mut Pin<Box<impl Future>>) -> bool {
        let context = &mut Context::from_waker(Waker::noop());
        future.as_mut().poll(context).is_ready()
    }

    #[test]
    fn the_budget_goes_to_the_first_and_the_overdraft_to_the_last() {
        let budget = Budget::new(100);
        let [holder, debtor, first, gone, second, last] = [(); 6].map(|()| budget.share());
        assert!(holder.try_add(ALLOWANCE + 100) && !debtor.try_add(ALLOWANCE + 1));
        assert!(is_ready(&mut Box::pin(debtor.make_room(1 << 30))));
        assert!(debtor.try_add(1 << 30) && !holder.is_wanted());

        let mut waits =
            [&gone, &first, &second, &last].map(|it| Box::pin(it.make_room(ALLOWANCE + 60)));
        assert!(!waits.iter_mut().any(is_ready) && holder.is_wanted());
        let [abandoned, mut waits @ ..] = waits;
        drop((abandoned, holder));
        debtor.settle(0);
        assert_eq!(waits.each_mut().map(is_ready), [true, false, true]);
        assert_eq!(budget.used(), 60);
        first.settle(ALLOWANCE);
        assert!(is_ready(&mut waits[1]));
    }

    #[test]
    fn one_who_can_never_fit_or_has_gone_holds_up_nobody() {
        let budget = Budget::new(100);
        let [debtor, huge, holder, gone, last] = [(); 5].map(|()| budget.share());
        assert!(is_ready(&mut Box::pin(debtor.make_room(1 << 30))));
        let mut never = Box::pin(huge.make_room(1 << 30));
        assert!(!is_ready(&mut never) && holder.try_add(ALLOWANCE + 50));
        let mut abandoned = Box::pin(gone.make_room(ALLOWANCE + 60));
        let mut behind = Box::pin(last.make_room(ALLOWANCE + 10));
        assert!(!is_ready(&mut abandoned) && !is_ready(&mut behind));
        drop(abandoned);
        assert!(is_ready(&mut behind));
    }

    #[test]
    fn whoever_asks_again_without_a_rest_is_no_newcomer() {
        for rests in [false, true] {
            let budget = Budget::new(0);
            let [old, debtor, new] = [(); 3].map(|()| budget.share());
            assert!(is_ready(&mut Box::pin(old.make_room(1 << 20))));
            old.settle(0);
            rests.then(|| old.rest());
            assert!(is_ready(&mut Box::pin(debtor.make_room(1 << 20))));
            let mut waits = [&new, &old].map(|it| Box::pin(it.make_room(1 << 20)));
            assert!(!waits.iter_mut().any(is_ready));
            debtor.settle(0);
            assert_eq!(waits.each_mut().map(is_ready), [!rests, rests]);
        }
    }
}
