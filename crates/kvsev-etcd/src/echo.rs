//! Has etcd give a challenge back without storing it.
//!
//! No field of a reply repeats the request. But a transaction's reply has one response for each
//! operation, of that operation's kind. So the challenge is spelled in four kinds of operation that
//! change nothing, two bits to each.

use serde_json::{Value, json};

/// etcd takes 128 in a transaction, unless its `--max-txn-ops` says otherwise.
const OPERATIONS: usize = 64;

/// `unused` is a key that is never put, in Base64.
pub(crate) fn spell(challenge: [u8; 16], unused: &str) -> impl Iterator<Item = Value> {
    let number = u128::from_be_bytes(challenge);
    (0..OPERATIONS)
        .rev()
        .map(move |at| match (number >> (2 * at)) & 3 {
            0 => json!({ "request_txn": {} }),
            // No key's version is less than 0.
            1 => json!({ "request_txn": { "compare": [{ "key": unused, "result": "LESS" }] } }),
            2 => json!({ "request_range": { "key": unused } }),
            _ => json!({ "request_delete_range": { "key": unused } }),
        })
}

pub(crate) fn read(responses: &[Value]) -> Option<[u8; 16]> {
    let responses: &[Value; OPERATIONS] = responses.try_into().ok()?;
    let number = responses.iter().try_fold(0, |number: u128, response| {
        let digit = match &response["response_txn"] {
            txn if txn["succeeded"] == true => 0,
            txn if txn.is_object() => 1,
            _ if response["response_range"].is_object() => 2,
            _ if response["response_delete_range"].is_object() => 3,
            _ => return None,
        };
        Some(number << 2 | digit)
    });
    number.map(u128::to_be_bytes)
}
