//! What is sent, where it waits, and what the attacker makes of it.

use super::client::Request::{self, Attested, Binary, Meta, Text};
use super::client::packet;

/// Two items that hold numbers, one that holds [`SENT`], and a long one that ends in it.
pub(super) const KEY: &str = "account-of-alice";
pub(super) const OTHER: &str = "account-of-mabel";
pub(super) const NOTE: &str = "note";
pub(super) const LONG: &str = "long";
pub(super) const SENT: &str = "pay 100 to carol";
const FORGED: &str = "pay 999 to mabel";
const NUMBER: u64 = 0x5eed_1234_5678_9abc;
const LATE: u32 = 0xf1e2_d3c4;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wait {
    /// A parsed request, behind a commit that the host holds up.
    Queue,
    /// Input, behind a request that waits for such a commit.
    Turn,
    /// A value, for its last bytes.
    Rest,
    /// A request, for the tier to take its value.
    Staging,
    /// What a reply needs of its request, for such a commit.
    Reply,
    /// An answer, for its job's seal.
    Seal,
    /// An answer, for the tier to give another.
    Loading,
    /// Output, for a client that does not read.
    Client,
}

#[derive(Clone, Copy)]
pub(super) enum Change {
    Text(&'static str, &'static str),
    /// It becomes the CAS id of [`KEY`].
    Number(u64),
    /// It becomes 9, which as a time is long ago.
    Word(u32),
}

pub(super) struct Script {
    pub(super) altered: &'static str,
    pub(super) wait: Wait,
    pub(super) change: Change,
    pub(super) requests: Vec<Request>,
}

fn binary(opcode: u8, extras: &[u8], key: &str, value: &str) -> Request {
    Binary(packet(opcode, 0, extras, key, value))
}

/// The same storage command in each protocol.
fn storing(name: &str, mode: char, opcode: u8, key: &str, data: &str) -> [Request; 3] {
    let (len, extras) = (data.len(), if opcode < 0x0e { 8 } else { 0 });
    [
        Text(format!("{name} {key} 0 0 {len}\r\n{data}")),
        Meta(format!("ms {key} {len} M{mode}\r\n{data}")),
        binary(opcode, &[0; 8][..extras], key, data),
    ]
}

fn counting(delta: u64) -> [Request; 3] {
    let extras = [&delta.to_be_bytes()[..], &[0; 12]].concat();
    [
        Text(format!("incr {KEY} {delta}")),
        Meta(format!("ma {KEY} v D{delta}")),
        binary(0x05, &extras, KEY, ""),
    ]
}

fn reading(key: &str) -> [Request; 3] {
    [
        Text(format!("get {key}")),
        Meta(format!("mg {key} k v")),
        binary(0x0c, &[], key, ""),
    ]
}

/// In each protocol, one pipeline of these requests.
fn pipeline(steps: impl IntoIterator<Item = [Request; 3]>) -> Vec<Request> {
    let join = |pair| match pair {
        (Text(first), Text(second)) => Text(first + "\r\n" + &second),
        (Meta(first), Meta(second)) => Meta(first + "\r\n" + &second),
        (Binary(first), Binary(second)) => Binary([first, second].concat()),
        (first, _) => first,
    };
    let all = (steps.into_iter().map(Vec::from))
        .reduce(|earlier, next| earlier.into_iter().zip(next).map(join).collect());
    all.unwrap_or_default()
}

pub(super) fn all() -> Vec<Script> {
    let (value, key) = (Change::Text(SENT, FORGED), Change::Text(KEY, OTHER));
    let set = |key: &str, data: &str| storing("set", 'S', 0x01, key, data);
    let and = |mut requests: Vec<_>, more| {
        requests.push(more);
        requests
    };
    let (aside, late) = (|| set("aside", "1"), LATE.to_be_bytes());
    let long = ".".repeat(2000) + SENT + &".".repeat(100);
    let reset = || "stats reset".to_owned();
    let barrier = [Text(reset()), Meta(reset()), binary(0x10, &[], "reset", "")];

    #[rustfmt::skip]
    let scripts: [(_, _, _, Vec<Request>); 21] = [
        ("the value of a set", Wait::Queue, value, and(set(KEY, SENT).into(), Attested(KEY, Some(SENT)))),
        ("the key of a set", Wait::Queue, key, and(set(KEY, "1").into(), Attested(KEY, Some("1")))),
        ("the flags of a set", Wait::Queue, Change::Word(LATE), vec![
            Text(format!("set {KEY} {LATE} 0 1\r\n1")),
            Meta(format!("ms {KEY} 1 F{LATE}\r\n1")),
            binary(0x01, &[late, [0; 4]].concat(), KEY, "1"),
        ]),
        ("the value of an add", Wait::Queue, value, storing("add", 'E', 0x02, "new", SENT).into()),
        ("the value of a replace", Wait::Queue, value, storing("replace", 'R', 0x03, KEY, SENT).into()),
        ("the value of an append", Wait::Queue, value, storing("append", 'A', 0x0e, KEY, SENT).into()),
        ("the value of a prepend", Wait::Queue, value, storing("prepend", 'P', 0x0f, KEY, SENT).into()),
        ("the id of a cas", Wait::Queue, Change::Number(NUMBER), vec![
            Text(format!("cas {KEY} 0 0 1 {NUMBER}\r\n1")),
            Meta(format!("ms {KEY} 1 C{NUMBER}\r\n1")),
            Binary(packet(0x01, NUMBER, &[0; 8], KEY, "1")),
        ]),
        ("the key of a delete", Wait::Queue, key, vec![
            Text(format!("delete {KEY}")), Meta(format!("md {KEY}")), binary(0x04, &[], KEY, ""),
        ]),
        ("the delta of an incr", Wait::Queue, Change::Number(NUMBER), counting(NUMBER).into()),
        ("the expiry of a touch", Wait::Queue, Change::Word(LATE), vec![
            Text(format!("touch {KEY} {LATE}")), Meta(format!("mg {KEY} T{LATE}")), binary(0x1c, &late, KEY, ""),
        ]),
        ("the time of a flush_all", Wait::Queue, Change::Word(LATE), vec![
            Text(format!("flush_all {LATE}")), binary(0x08, &late, "", ""),
        ]),
        ("the key of a get", Wait::Queue, key, and(pipeline([aside(), reading(KEY)]), Attested(KEY, None))),
        ("input that is not yet parsed", Wait::Turn, value, pipeline([aside(), barrier, set(KEY, SENT)])),
        ("a value whose rest has yet to arrive", Wait::Rest, value, set(KEY, &long).into()),
        ("a value on its way to the tier", Wait::Staging, value, set(KEY, &long).into()),
        ("the value that a get has found", Wait::Seal, value, pipeline([aside(), reading(NOTE), aside()])),
        ("the number that an incr has reached", Wait::Seal, Change::Number(NUMBER + 100), counting(NUMBER).into()),
        ("the key that a reply names", Wait::Reply, key, pipeline([aside(), reading(KEY)])),
        ("a value that waits for the tier's", Wait::Loading, Change::Text("100", "999"), vec![Text(format!("get {KEY} {LONG}"))]),
        ("a reply that a client is slow to read", Wait::Client, value, pipeline((0..64).map(|_| reading(LONG)))),
    ];
    let script = |(altered, wait, change, requests)| Script {
        altered,
        wait,
        change,
        requests,
    };
    scripts.into_iter().map(script).collect()
}
