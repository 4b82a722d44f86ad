//! For the targets in `fuzz/`: one connection's parser, rules and writer, over a plain map.

#![allow(missing_docs)]

use std::collections::BTreeMap;

use crate::clock::{Time, has_passed};
use crate::command::{Command, Context, Outcome, decide};
use crate::config::{Config, Protocol};
use crate::held::{Buffer, sum};
use crate::item::{Item, Key, MAX_KEY_LEN, nominal_size};
use crate::protocol::{AdminReply, Parser, Pipeline, Reply, Writer};

const NOW: Time = 1_800_000_000;

/// What a server is set to allow.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub protocol: Protocol,
    pub max_item_size: usize,
    pub allow_flush: bool,
}

/// Serves `input`, which arrives in pieces of the sizes that `piece` gives, and passes on each reply.
pub fn converse(
    settings: Settings,
    input: &[u8],
    mut piece: impl FnMut() -> usize,
    mut send: impl FnMut(&[u8]),
) {
    let config = Config {
        protocol: settings.protocol,
        max_item_size: settings.max_item_size,
        allow_flush: settings.allow_flush,
        ..Config::default()
    };
    let mut parser = Parser::new(&config, config.retention(false));
    let mut cache = PlainCache {
        items: BTreeMap::new(),
        last_cas: 0,
        max_item_size: settings.max_item_size,
    };
    let (mut pipeline, mut writer) = (Pipeline::default(), Writer::default());
    let (mut buffer, mut arrived) = (Buffer::default(), 0);
    loop {
        (parser.parse(&mut buffer, NOW, &mut pipeline)).expect("nothing alters the input");
        let was_full = pipeline.is_full();
        // As at a wait, so that a false alarm shows.
        sum((&mut pipeline, (&mut parser, &mut buffer)));
        while !pipeline.replies.is_empty() {
            match pipeline.replies.pop().expect("nothing alters a reply") {
                Reply::Altered(_) => panic!("nothing alters a value"),
                Reply::Answer { style, .. } => {
                    let key = pipeline.keys.pop().expect("each answer has a key");
                    let command = pipeline.work.commands.pop();
                    let outcome = cache.execute(command.expect("each answer has a command"));
                    assert!(writer.answer(&key, &style, &Ok(outcome)).is_continue());
                }
                Reply::Fixed(bytes) => writer.fixed(&bytes),
                Reply::EndOfValues => writer.end_of_values(),
                Reply::Count(_) => {}
                Reply::Admin(_, style) => writer.admin(&style, &AdminReply::Line("OK")),
                Reply::Close => return,
            }
            let output = std::mem::take(writer.output());
            send(output.rest());
        }
        assert!(
            pipeline.work.commands.is_empty(),
            "each command has an answer"
        );
        pipeline.reset();
        if arrived == input.len() && !was_full {
            return;
        }
        let more = &input[arrived..][..piece().min(input.len() - arrived)];
        buffer.end().extend(more);
        arrived += more.len();
    }
}

struct PlainCache {
    items: BTreeMap<Key, Item>,
    last_cas: u64,
    max_item_size: usize,
}

impl PlainCache {
    fn execute(&mut self, command: Command) -> Outcome {
        let Command::Item(key, op) = command else {
            self.items.clear();
            return Outcome::default();
        };
        assert!((1..=MAX_KEY_LEN).contains(&key.len()));
        self.last_cas += 1;
        let context = Context {
            now: NOW,
            cas: self.last_cas,
            key_len: key.len(),
            max_item_size: self.max_item_size,
        };
        let mut item = (self.items.remove(&key)).filter(|item| !has_passed(item.expires, NOW));
        let (mut outcome, _) = decide(&op, &mut item, context, &|_| true);
        if let Some(item) = item {
            assert!(nominal_size(key.len(), item.flags, item.data.len()) <= self.max_item_size);
            outcome.item.data.clone_from(&item.data);
            self.items.insert(key, item);
        }
        outcome
    }
}
