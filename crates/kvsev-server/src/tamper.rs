//! The attack lab's way to what waits in the memory of this process's servers.

use std::any::Any;

use memchr::memmem;
use parking_lot::{Mutex, MutexGuard};
use zerocopy::IntoBytes;

use crate::command::{Answer, Command, Op, Step, Steps};
use crate::item::Key;

/// What an attacker is after.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// Commands that have been parsed.
    Requests,
    /// Answers that are not yet encoded.
    Answers,
    /// A connection's input and output.
    Bytes,
}

#[derive(Debug)]
struct Plan {
    target: Target,
    from: Vec<u8>,
    to: Vec<u8>,
    is_unbound: bool,
    hits: usize,
}

static PLAN: Mutex<Option<Plan>> = Mutex::new(None);
static TURN: Mutex<()> = Mutex::new(());

/// While this lives, bytes are overwritten as soon as they have begun to wait.
#[derive(Debug)]
pub struct DangerTamper {
    _turn: MutexGuard<'static, ()>,
}

impl DangerTamper {
    /// Waits until no other attack is under way in this process.
    pub fn take_turn() -> Self {
        Self { _turn: TURN.lock() }
    }

    /// Has `to` put in the place of `from`. With `is_unbound` the digests follow, and so see nothing.
    pub fn replace(&self, target: Target, from: &[u8], to: &[u8], is_unbound: bool) {
        *PLAN.lock() = Some(Plan {
            target,
            from: from.into(),
            to: to.into(),
            is_unbound,
            hits: 0,
        });
    }

    /// How often that has happened.
    pub fn hits(&self) -> usize {
        PLAN.lock().as_ref().map_or(0, |plan| plan.hits)
    }

    /// Ends the attack.
    pub fn cease(&self) {
        *PLAN.lock() = None;
    }
}

impl Drop for DangerTamper {
    fn drop(&mut self) {
        self.cease();
    }
}

/// Returns whether the digest is to follow.
pub(crate) fn alter<'a>(target: Target, fields: impl IntoIterator<Item = &'a mut [u8]>) -> bool {
    let mut plan = PLAN.lock();
    let Some(plan) = plan.as_mut().filter(|plan| plan.target == target) else {
        return false;
    };
    for field in fields {
        if let Some(at) = memmem::find(field, &plan.from) {
            (field[at..].iter_mut().zip(&plan.to)).for_each(|(old, new)| *old = *new);
            plan.hits += 1;
        }
    }
    plan.is_unbound
}

pub(crate) fn alter_item(item: &mut dyn Any) -> bool {
    if let Some(command) = item.downcast_mut() {
        alter(Target::Requests, fields(command))
    } else if let Some(Ok(outcome)) = item.downcast_mut::<Answer>() {
        let number = outcome.number.as_mut_bytes();
        alter(Target::Answers, [&mut outcome.item.data[..], number])
    } else if let Some(key) = item.downcast_mut::<Key>() {
        alter(Target::Answers, [&mut key[..]])
    } else if let Some(Ok(Some((record, _)))) = item.downcast_mut::<crate::cache::Found>() {
        alter(Target::Answers, [&mut record[..]])
    } else {
        false
    }
}

/// Returns the keys to prove, and the one that the first proof is then checked against.
pub(crate) fn alter_proof_keys(mut keys: [Vec<u8>; 2], key: &Key) -> ([Vec<u8>; 2], Key) {
    let is_unbound = alter(Target::Requests, [&mut keys[0][..]]);
    let checked = Key::from_slice(if is_unbound { &keys[0] } else { key });
    (keys, checked)
}

fn fields(command: &mut Command) -> Vec<&mut [u8]> {
    fn touches(steps: &mut Steps) -> impl Iterator<Item = &mut [u8]> {
        steps.iter_mut().filter_map(|step| match step {
            Step::Touch(time) => Some(time.as_mut_bytes()),
            _ => None,
        })
    }
    let (key, op) = match command {
        Command::Item(key, op) => (key, op),
        Command::Flush(at) => return at.iter_mut().map(IntoBytes::as_mut_bytes).collect(),
    };
    let mut fields = vec![&mut key[..]];
    match op {
        Op::Fetch(fetch) => fields.extend(touches(&mut fetch.steps)),
        Op::Store(store) | Op::StoreWith(store, _) => fields.extend([
            &mut store.item.data[..],
            store.item.cas.as_mut_bytes(),
            store.item.flags.as_mut_bytes(),
            store.item.expires.as_mut_bytes(),
        ]),
        Op::Delete(_) => {}
        Op::Count(count) => fields.push(count.delta.as_mut_bytes()),
    }
    fields
}
