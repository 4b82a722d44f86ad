//! The log. A script says what to write, and the target seals it and gives it the head that fits.
//!
//! Sound files must give the model's pairs, and a record must have one encoding.

use std::collections::HashMap;

use auth_protocol::Head;
use kvsev_shell::fuzzing::{File, encode_again};
use kvsev_tree::{Map, Write};
use zerocopy::IntoBytes;

use super::Target;
use crate::files::{self, STORE_ID};
use crate::model::{self, Model, Pairs};
use crate::{Input, Seed};

pub const TARGET: Target = Target {
    seeds,
    check,
    heap: (2 << 20, 512),
};

const MOST_STEPS: usize = 24;

const NEW_LINE: u8 = 0;
const RENEWAL: u8 = 1;
const MARK: u8 = 2;
const NEXT_LOG: u8 = 3;
const ANY_RECORD: u8 = 4;
const RAW: u8 = 5;

#[derive(Default)]
struct Batch<'a> {
    clears: bool,
    writes: Vec<Write<'a>>,
}

/// What the records so far mean.
#[derive(Default)]
struct History<'a> {
    model: Model,
    sealed: Option<Head>,
    unmarked: Option<(Head, Batch<'a>)>,
    /// What each root that was written stands for.
    versions: HashMap<[u8; 32], Pairs>,
    /// Whether the files hold anything that a store would not have written.
    is_odd: bool,
}

/// A second reading of a renewal's bytes.
fn parse(mut bytes: &[u8]) -> Option<Batch<'_>> {
    let kind = *bytes
        .split_off_first()
        .filter(|kind| matches!(kind, 2 | 3))?;
    let mut writes = Vec::new();
    while !bytes.is_empty() {
        let mut length = || Some(u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?));
        let (key_len, value_len) = (length()?, length()?);
        let key = bytes.split_off(..key_len as usize)?;
        let value = match value_len {
            u32::MAX => None,
            len => Some(bytes.split_off(..len as usize)?),
        };
        writes.push(Write { key, value });
    }
    Some(Batch {
        clears: kind == 3,
        writes,
    })
}

impl<'a> History<'a> {
    fn new_line(&mut self) -> Vec<u8> {
        let (before, batch) = match self.unmarked.take() {
            Some((head, batch)) => (Some(head), batch),
            None => (self.sealed, Batch::default()),
        };
        let first = Head::first(*STORE_ID, *Map::empty_root().as_bytes());
        let head = before.map_or(first, |head| head.reopened().unwrap());
        self.unmarked = Some((head, batch));
        [&[4], &files::line_terms()[..], head.as_bytes()].concat()
    }

    fn renewal(&mut self, bytes: &'a [u8]) -> Vec<u8> {
        let (Some(sealed), Some(batch)) = (self.sealed, parse(bytes)) else {
            self.is_odd = true;
            return [bytes, &[0; size_of::<Head>()]].concat();
        };
        let empty = Model::default();
        let base = if batch.clears { &empty } else { &self.model };
        let root = *base
            .map
            .prepare(&batch.writes)
            .unwrap()
            .new_root()
            .as_bytes();
        let mut pairs = base.pairs.clone();
        model::apply(&batch.writes, &mut pairs);
        self.versions.insert(root, pairs);
        let head = sealed.renewed(root).unwrap();
        self.unmarked = Some((head, batch));
        [bytes, head.as_bytes()].concat()
    }

    fn mark(&mut self) {
        let Some((head, batch)) = self.unmarked.take() else {
            self.is_odd = true;
            return;
        };
        if batch.clears {
            self.model = Model::default();
        }
        assert!(self.model.commit(&batch.writes));
        self.sealed = Some(head);
    }

    fn put(&mut self, record: &[u8], input: &mut Input<'_>, log: &mut File) {
        let altered = input.alter(record);
        self.is_odd |= altered != record;
        match encode_again(&altered) {
            // A new line of version 1 is written as one of version 2.
            Some(_) if altered[0] == 1 => {}
            Some(again) => assert_eq!(again, altered, "a record has one encoding"),
            None => assert!(self.is_odd),
        }
        log.put_record(&altered).unwrap();
    }
}

fn check(bytes: &[u8]) {
    let (mut input, mut history) = (Input(bytes), History::default());
    let (_place, directory) = files::directory();
    let mut logs = vec![directory.log(0).unwrap()];
    for _ in 0..MOST_STEPS {
        let Some(step) = input.step() else { break };
        let log = logs.last_mut().unwrap();
        match step % 7 {
            NEW_LINE => {
                let record = history.new_line();
                history.put(&record, &mut input, log);
            }
            RENEWAL => {
                let record = history.renewal(input.long());
                history.put(&record, &mut input, log);
            }
            MARK => {
                history.mark();
                assert!(log.put_mark().is_ok() || history.is_odd);
            }
            NEXT_LOG => {
                history.unmarked = None;
                logs.push(directory.log(logs.len() as u64).unwrap());
            }
            ANY_RECORD => {
                history.is_odd = true;
                history.put(input.long(), &mut input, log);
            }
            RAW => {
                history.is_odd = true;
                log.put_raw(input.short()).unwrap();
            }
            _ => {
                let log = &logs[usize::from(input.byte()) % logs.len()];
                history.is_odd |= files::alter(log.path(), &mut input);
            }
        }
    }

    let (built, checked) = (directory.replay(true), directory.replay(false));
    let Ok(built) = built else {
        return assert!(history.is_odd, "sound files were refused");
    };
    if !built.is_torn {
        assert_eq!(checked.unwrap().sealed, built.sealed);
    }
    let root = built.sealed.map_or(Map::empty_root(), |head| head.root());
    let found = model::contents(&built.map, &root).expect("the map hashes to its head");
    assert!(
        history
            .versions
            .get(root.as_bytes())
            .is_none_or(|pairs| *pairs == found)
    );
    if !history.is_odd {
        assert!(!built.is_torn);
        assert_eq!(built.sealed.map(|head| *head.as_ref()), history.sealed);
        assert_eq!(found, history.model.pairs);
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let write = |key: &[u8], value: Option<&[u8]>| {
        let lengths = [
            key.len() as u32,
            value.map_or(u32::MAX, |it| it.len() as u32),
        ];
        [
            lengths.map(u32::to_le_bytes).as_flattened(),
            key,
            value.unwrap_or_default(),
        ]
        .concat()
    };
    let first = [
        vec![2],
        write(b"a", Some(b"1")),
        write(b"b", Some(&[2; 257])),
    ]
    .concat();
    let second = [vec![2], write(b"a", None), write(b"", Some(b""))].concat();
    let clear = [vec![3], write(b"c", Some(b"3"))].concat();
    let start = Seed::of(&[NEW_LINE, 0, MARK, RENEWAL])
        .long(&first)
        .bytes(&[0, MARK]);
    let endings = [
        Seed::of(&[RENEWAL])
            .long(&second)
            .bytes(&[0, NEW_LINE, 0, MARK]),
        Seed::of(&[NEXT_LOG, RENEWAL])
            .long(&clear)
            .bytes(&[0, MARK]),
        Seed::of(&[RENEWAL])
            .long(&second)
            .bytes(&[1, 70, 0, 1, 1, MARK]),
        Seed::of(&[ANY_RECORD]).long(&[2; 113]).bytes(&[0]),
        Seed::of(&[RAW]).short(&[0; 40]),
        Seed::of(&[RAW + 1, 0, 1, 0, 6, 1, 1]),
        Seed::of(&[RAW + 1, 0, 2, 0, 6]),
    ];
    endings
        .map(|ending| start.clone().bytes(&ending.0).0)
        .into()
}
