//! What each command does to one item, by memcached's rules.

use super::{Count, Delete, Fetch, Mode, Op, Outcome, Status, Step, Steps, Store, creates};
use crate::clock::{NEVER, Time};
use crate::item::{Item, TRAILER_LEN, nominal_size};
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

/// What a command has done to its key's item.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Effect {
    None,
    /// There is a new one.
    Put,
    /// It is the old one, amended.
    Amend,
    Remove,
}

/// A refusal has changed nothing.
type Decision = Result<(Outcome, Effect), Status>;

/// A key's live item, which commands change in place, and whether there is memory for so much data.
struct Place<'a>(&'a mut Option<Item>, &'a dyn Fn(usize) -> bool);

impl Place<'_> {
    fn put(&mut self, item: Item) -> Result<&mut Item, Status> {
        self.1(item.data.len())
            .then_some(())
            .ok_or(Status::NoMemory)?;
        Ok(self.0.insert(item))
    }
}

/// Carries `op` out on `item`. The outcome has none of the item's data.
pub(crate) fn decide(
    op: &Op,
    item: &mut Option<Item>,
    context: Context,
    fits: &dyn Fn(usize) -> bool,
) -> (Outcome, Effect) {
    let place = Place(item, fits);
    let decision = match op {
        Op::Fetch(request) => fetch(request, place, context.choosing(request.new_cas)),
        Op::Store(request) => store(request, None, place, context),
        Op::StoreWith(request, extras) => store(
            request,
            extras.create,
            place,
            context.choosing(extras.new_cas),
        ),
        Op::Delete(request) => delete(request, item, context.choosing(request.new_cas)),
        Op::Count(request) => count(request, place, context.choosing(request.new_cas)),
    };
    let (mut outcome, effect) = decision.unwrap_or_else(|status| (status.into(), Effect::None));
    if let (Status::Done, Some(item)) = (outcome.status, item) {
        (outcome.item, outcome.len) = (item.with_data(Vec::new()), item.data_len());
    }
    (outcome, effect)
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
fn take_steps(steps: &Steps, item: &mut Item, outcome: &mut Outcome) -> bool {
    let mut refill = false;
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

fn fetch(request: &Fetch, mut place: Place<'_>, context: Context) -> Decision {
    let created = place.0.is_none();
    let item = match place.0 {
        Some(item) => item,
        None if creates(&request.steps) => place.put(fresh(Vec::new(), context))?,
        None => return Err(Status::NotFound),
    };
    let mut outcome = Outcome {
        created,
        ..Outcome::default()
    };
    let old_expiry = item.expires;
    let expires_soon = take_steps(&request.steps, item, &mut outcome);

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
    Ok((outcome, effect))
}

/// With `create`, an append or a prepend makes a missing item with that expiry.
fn store(
    request: &Store,
    create: Option<Time>,
    mut place: Place<'_>,
    context: Context,
) -> Decision {
    let (new, expected) = (&request.item, request.item.cas);
    let mut item = Item {
        data: Vec::new(),
        cas: context.cas,
        stored: context.now,
        ..*new
    };
    match (request.mode, &mut *place.0) {
        (Mode::Set, _) | (Mode::Add, None) | (Mode::Replace, Some(_)) => {}
        (Mode::Add, Some(_)) | (Mode::Replace, None) => return Err(Status::NotStored),
        (Mode::Append | Mode::Prepend, None) => item.expires = create.ok_or(Status::NotStored)?,
        (Mode::Swap | Mode::SwapOrStale, None) => return Err(Status::NotFound),
        (Mode::Swap | Mode::SwapOrStale, Some(old)) if expected != 0 && expected == old.cas => {}
        (Mode::SwapOrStale, Some(old)) if expected != 0 && expected < old.cas => {
            item.expires = old.expires;
            item.stale = true;
            item.refill_claimed = old.refill_claimed;
        }
        (Mode::Swap | Mode::SwapOrStale, Some(_)) => return Err(Status::Exists),
        (Mode::Append | Mode::Prepend, Some(old)) => {
            let len = old.data.len() + new.data.len();
            if expected != 0 && expected != old.cas {
                return Err(Status::Exists);
            } else if nominal_size(context.key_len, old.flags, len) > context.max_item_size {
                return Err(Status::NotStored);
            } else if !place.1(len) {
                return Err(Status::NoMemory);
            }
            let mut data = std::mem::take(&mut old.data);
            let at = if request.mode == Mode::Append {
                data.len()
            } else {
                0
            };
            data.splice(at..at, new.data.iter().copied());
            *old = successor(old, data, context);
            return Ok((Outcome::default(), Effect::Put));
        }
    }
    item.data.reserve_exact(new.data.len() + TRAILER_LEN);
    item.data.extend_from_slice(&new.data);
    place.put(item).map(|_| (Outcome::default(), Effect::Put))
}

fn delete(request: &Delete, old: &mut Option<Item>, context: Context) -> Decision {
    let item = old.as_mut().ok_or(Status::NotFound)?;
    if request.cas.is_some_and(|cas| cas != item.cas) {
        return Err(Status::Exists);
    }
    let effect = match request.tombstone {
        None if !request.invalidate => {
            *old = None;
            return Ok((Outcome::default(), Effect::Remove));
        }
        None => Effect::Amend,
        Some(flags) => {
            // memcached keeps the CAS id, and so tells whoever has the old value that it is current.
            *item = Item {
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
    Ok((Outcome::default(), effect))
}

fn count(request: &Count, mut place: Place<'_>, context: Context) -> Decision {
    let digits = |number: u64| number.to_string().into_bytes();
    let created = place.0.is_none();
    let (number, item, effect) = match place.0 {
        None if creates(&request.steps) => {
            let item = place.put(fresh(digits(request.initial), context))?;
            (request.initial, item, Effect::Put)
        }
        None => return Err(Status::NotFound),
        Some(old) if old.data.is_empty() => return Err(Status::NotANumber),
        Some(old) if request.cas != 0 && request.cas != old.cas => return Err(Status::Exists),
        Some(old) => {
            let number = match number::unsigned::<u64>(&old.data).ok_or(Status::NotANumber)? {
                number if request.down => number.saturating_sub(request.delta),
                number => number.wrapping_add(request.delta),
            };
            let mut data = digits(number);
            if data.len() > old.data.len() {
                let item = successor(old, data, context);
                (number, place.put(item)?, Effect::Put)
            } else {
                // memcached overwrites a number that fits, and pads it.
                data.resize(old.data.len(), b' ');
                (old.data, old.cas) = (data, context.cas);
                (number, old, Effect::Amend)
            }
        }
    };
    let mut outcome = Outcome {
        number,
        created,
        ..Outcome::default()
    };
    take_steps(&request.steps, item, &mut outcome);
    Ok((outcome, effect))
}
