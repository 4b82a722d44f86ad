//! What each command does to one item, by memcached's rules.

use super::{Count, Delete, Extras, Fetch, Mode, Op, Outcome, Status, Step, Steps, Store, creates};
use crate::clock::{NEVER, Time};
use crate::item::{Item, nominal_size};
use crate::number;

#[derive(Clone, Copy)]
pub(crate) struct Context {
    pub(crate) now: Time,
    /// The CAS id for whatever the command writes.
    pub(crate) cas: u64,
    pub(crate) key_len: usize,
    pub(crate) max_item_size: usize,
}

impl Context {
    /// A server without CAS ids takes none from a client either.
    fn choosing(mut self, cas: Option<u64>) -> Self {
        self.cas = cas.filter(|_| self.cas != 0).unwrap_or(self.cas);
        self
    }
}

/// What must happen in the store before an outcome may be told.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Effect {
    None,
    /// The outcome's item takes the key's place.
    Put,
    /// The outcome's item is the old one, amended.
    Amend,
    Remove,
}

type Decision = (Outcome, Effect);

/// `old` is the key's item, if it has a live one.
pub(crate) fn decide(op: Op, old: Option<Item>, context: Context) -> Decision {
    match op {
        Op::Fetch(request) => fetch(&request, old, context.choosing(request.new_cas)),
        Op::Store(request) => store(request, old, context),
        Op::StoreWith(request, extras) => store_with(request, extras, old, context),
        Op::Delete(request) => delete(&request, old, context.choosing(request.new_cas)),
        Op::Count(request) => count(&request, old, context.choosing(request.new_cas)),
    }
}

fn refuse(status: Status) -> Decision {
    (status.into(), Effect::None)
}

fn fresh(data: Vec<u8>, context: Context) -> Item {
    Item {
        data,
        cas: context.cas,
        stored: context.now,
        ..Item::default()
    }
}

/// A new item with the flags and the expiry of an old one.
fn successor(old: &Item, data: Vec<u8>, context: Context) -> Item {
    Item {
        flags: old.flags,
        expires: old.expires,
        ..fresh(data, context)
    }
}

/// Returns whether a step asks for the item's refill.
fn take_steps(steps: &Steps, outcome: &mut Outcome) -> bool {
    let (item, mut refill) = (&mut outcome.item, false);
    for &step in steps {
        match step {
            Step::Touch(expires) => item.expires = expires,
            Step::Create(expires) if outcome.created => item.expires = expires,
            Step::Create(_) => {}
            Step::Recache(before) => refill |= item.expires != NEVER && item.expires < before,
            Step::ShowExpiry => outcome.shown_expiry = item.expires,
        }
    }
    refill
}

fn fetch(request: &Fetch, old: Option<Item>, context: Context) -> Decision {
    let created = old.is_none();
    if created && !creates(&request.steps) {
        return refuse(Status::NotFound);
    }
    let mut outcome = Outcome::from(old.unwrap_or_else(|| fresh(Vec::new(), context)));
    outcome.created = created;
    let old_expiry = outcome.item.expires;
    let expires_soon = take_steps(&request.steps, &mut outcome);

    let item = &mut outcome.item;
    let needs_refill = created || expires_soon || (request.claims_stale && item.stale);
    outcome.claimed = needs_refill && !item.refill_claimed;
    item.refill_claimed |= needs_refill;
    let effect = if created {
        Effect::Put
    } else if outcome.claimed || item.expires != old_expiry {
        Effect::Amend
    } else {
        Effect::None
    };
    (outcome, effect)
}

fn store(Store { mode, mut item }: Store, old: Option<Item>, context: Context) -> Decision {
    let expected = item.cas;
    (item.cas, item.stored) = (context.cas, context.now);
    match (mode, old) {
        (Mode::Set, _) | (Mode::Add, None) | (Mode::Replace, Some(_)) => {}
        (Mode::Add, Some(_)) | (Mode::Replace | Mode::Append | Mode::Prepend, None) => {
            return refuse(Status::NotStored);
        }
        (Mode::Swap | Mode::SwapOrStale, None) => return refuse(Status::NotFound),
        (Mode::Swap | Mode::SwapOrStale, Some(old)) if expected != 0 && expected == old.cas => {}
        (Mode::SwapOrStale, Some(old)) if expected != 0 && expected < old.cas => {
            item.expires = old.expires;
            item.stale = true;
            item.refill_claimed = old.refill_claimed;
        }
        (Mode::Swap | Mode::SwapOrStale, Some(_)) => return refuse(Status::Exists),
        (Mode::Append | Mode::Prepend, Some(old)) => {
            if expected != 0 && expected != old.cas {
                return refuse(Status::Exists);
            }
            let len = old.data.len() + item.data.len();
            if nominal_size(context.key_len, old.flags, len) > context.max_item_size {
                return refuse(Status::NotStored);
            }
            let parts: [&[u8]; 2] = match mode {
                Mode::Append => [&old.data, &item.data],
                _ => [&item.data, &old.data],
            };
            item = successor(&old, parts.concat(), context);
        }
    }
    let number = item.data.len() as u64;
    (
        Outcome {
            number,
            ..item.into()
        },
        Effect::Put,
    )
}

fn store_with(mut request: Store, extras: Extras, old: Option<Item>, context: Context) -> Decision {
    if let (Mode::Append | Mode::Prepend, Some(expires), None) = (request.mode, extras.create, &old)
    {
        (request.mode, request.item.expires) = (Mode::Add, expires);
    }
    store(request, old, context.choosing(extras.new_cas))
}

fn delete(request: &Delete, old: Option<Item>, context: Context) -> Decision {
    let Some(mut item) = old else {
        return refuse(Status::NotFound);
    };
    if request.cas.is_some_and(|cas| cas != item.cas) {
        return refuse(Status::Exists);
    }
    let effect = match request.tombstone {
        None if !request.invalidate => return (Status::Done.into(), Effect::Remove),
        None => Effect::Amend,
        Some(flags) => {
            // As in memcached, it keeps the CAS id of the value that it stands for.
            let cas = request.new_cas.map_or(item.cas, |_| context.cas);
            item = Item {
                cas,
                flags,
                base64_key: item.base64_key,
                ..fresh(Vec::new(), context)
            };
            Effect::Put
        }
    };
    item.expires = request.expires.unwrap_or(item.expires);
    if request.invalidate {
        (item.stale, item.refill_claimed, item.cas) = (true, false, context.cas);
    }
    (item.into(), effect)
}

fn count(request: &Count, old: Option<Item>, context: Context) -> Decision {
    let digits = |number: u64| number.to_string().into_bytes();
    let created = old.is_none();
    let (number, item, effect) = match old {
        None if creates(&request.steps) => {
            let item = fresh(digits(request.initial), context);
            (request.initial, item, Effect::Put)
        }
        None => return refuse(Status::NotFound),
        Some(old) if old.data.is_empty() => return refuse(Status::NotANumber),
        Some(old) if request.cas != 0 && request.cas != old.cas => return refuse(Status::Exists),
        Some(mut old) => {
            let number = match number::unsigned::<u64>(&old.data) {
                Some(number) if request.down => number.saturating_sub(request.delta),
                Some(number) => number.wrapping_add(request.delta),
                None => return refuse(Status::NotANumber),
            };
            let mut data = digits(number);
            if data.len() > old.data.len() {
                (number, successor(&old, data, context), Effect::Put)
            } else {
                // memcached overwrites a number that fits, and pads it.
                data.resize(old.data.len(), b' ');
                (old.data, old.cas) = (data, context.cas);
                (number, old, Effect::Amend)
            }
        }
    };
    let mut outcome = Outcome::from(item);
    (outcome.number, outcome.created) = (number, created);
    take_steps(&request.steps, &mut outcome);
    (outcome, effect)
}
