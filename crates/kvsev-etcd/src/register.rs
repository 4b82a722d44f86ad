//! A register as three keys, and the transactions on them.
//!
//! A swap stores its challenge, and reads it back with the head in the same step. A check stores
//! nothing, and has its challenge [echoed](crate::echo) by the shape of the reply.

use base64::prelude::{BASE64_STANDARD, Engine};
use kvsev::{Head, Testimony, WitnessError, WitnessRecord};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::echo;

const HEAD: &str = "head";
const MARK: &str = "mark";
const CHALLENGE: &str = "challenge";
/// No key has this name.
const UNUSED: &str = "-";
/// It begins the mark, so that the head's value is just what `--expect-head` takes.
const FORMAT: &str = "v1 ";

#[derive(Debug)]
pub(crate) struct Register {
    stem: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Exchange {
    Check,
    Swap,
}

#[derive(Deserialize)]
struct Reply {
    header: Header,
    responses: Vec<Value>,
}

#[derive(Deserialize)]
struct Header {
    /// In decimal. It outlives any change of members.
    cluster_id: String,
}

#[derive(Deserialize)]
struct Response {
    response_range: Range,
}

#[derive(Deserialize)]
struct Range {
    #[serde(default)]
    kvs: Vec<Pair>,
}

#[derive(Deserialize)]
struct Pair {
    key: String,
    #[serde(default)]
    value: String,
}

impl Register {
    pub(crate) fn named(name: &str) -> Self {
        let stem = format!("kvsev/{name}");
        Self { stem }
    }

    pub(crate) fn key(&self, part: &str) -> String {
        BASE64_STANDARD.encode(format!("{}/{part}", self.stem))
    }

    fn put(&self, part: &str, value: &str) -> Value {
        json!({ "request_put": { "key": self.key(part), "value": BASE64_STANDARD.encode(value) } })
    }

    fn fetch(&self) -> Value {
        // The byte after the slash.
        let end = BASE64_STANDARD.encode(format!("{}0", self.stem));
        json!({ "request_range": { "key": self.key(""), "range_end": end } })
    }

    /// A member that was paused can answer a plain read with old data: <https://github.com/etcd-io/etcd/issues/20418>.
    /// A write in either branch sends a transaction through the log, and this one's is never reached.
    pub(crate) fn read(&self, challenge: [u8; 16]) -> Value {
        let unused = self.key(UNUSED);
        json!({
            "success": Value::from_iter(echo::spell(challenge, &unused).chain([self.fetch()])),
            "failure": [{ "request_delete_range": { "key": unused } }],
        })
    }

    pub(crate) fn swap(
        &self,
        expected: Option<&Head>,
        new: &WitnessRecord,
        challenge: [u8; 16],
    ) -> Value {
        let key = self.key(HEAD);
        let condition = match expected.map(|head| BASE64_STANDARD.encode(head.to_string())) {
            Some(head) => {
                json!({ "key": key, "result": "EQUAL", "target": "VALUE", "value": head })
            }
            None => json!({ "key": key, "result": "EQUAL", "target": "VERSION", "version": "0" }),
        };
        let head = self.put(HEAD, &new.head.to_string());
        let mark = self.put(MARK, &format!("{FORMAT}{}", hex::encode(new.mark)));
        let (store, fetch) = (self.put(CHALLENGE, &hex::encode(challenge)), self.fetch());
        json!({
            "compare": [condition],
            "success": [head, mark, store, fetch],
            "failure": [store, fetch],
        })
    }

    pub(crate) fn testimony(
        &self,
        exchange: Exchange,
        reply: &[u8],
    ) -> Result<Testimony, WitnessError> {
        let unusable = |why: &str| WitnessError::NoAnswer(format!("{}/: {why}", self.stem));
        let reply = serde_json::from_slice::<Reply>(reply).ok();
        let found = reply.and_then(|mut reply| {
            let cluster: u64 = reply.header.cluster_id.parse().ok()?;
            let last = Response::deserialize(reply.responses.pop()?).ok()?;
            Some((cluster, reply.responses, last.response_range.kvs))
        });
        let (cluster, responses, pairs) =
            found.ok_or_else(|| unusable("the reply is not etcd's"))?;
        let find = |part| {
            let key = self.key(part);
            pairs.iter().find(|pair| pair.key == key)
        };
        let text = |pair: &Pair| String::from_utf8(BASE64_STANDARD.decode(&pair.value).ok()?).ok();
        let bytes = |digits: &str| hex::FromHex::from_hex(digits).ok();

        let echo = match exchange {
            Exchange::Check => echo::read(&responses),
            Exchange::Swap => find(CHALLENGE).and_then(|pair| bytes(&text(pair)?)),
        };
        let record = find(HEAD).map(|head| {
            // A swap compares the text, so another spelling of a head would never be replaced.
            let spelling = text(head)?;
            let head = spelling
                .parse()
                .ok()
                .filter(|head: &Head| head.to_string() == spelling)?;
            let mark = bytes(text(find(MARK)?)?.strip_prefix(FORMAT)?)?;
            Some(WitnessRecord::new(head, mark))
        });
        let foreign = || unusable("these keys hold something else, or a newer format");
        let record = record
            .map(|parsed| parsed.ok_or_else(foreign))
            .transpose()?;
        let testimony = Testimony::new(record, echo.ok_or(WitnessError::NotFresh)?);
        // Stores record this name, so its spelling is a stored format.
        Ok(testimony.of_register(format!("etcd {cluster:016x} {}/", self.stem)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn testimony(pairs: &[(&str, &str)]) -> Result<Testimony, WitnessError> {
        let pair = |&(key, value): &(&str, &str)| json!({ "key": BASE64_STANDARD.encode(key), "value": BASE64_STANDARD.encode(value) });
        let kvs = Vec::from_iter(pairs.iter().map(pair));
        let responses = json!([{ "response_put": {} }, { "response_range": { "kvs": kvs } }]);
        let reply = json!({ "header": { "cluster_id": "255" }, "responses": responses });
        Register::named("a").testimony(Exchange::Swap, reply.to_string().as_bytes())
    }

    #[test]
    fn a_checks_echo_is_what_all_of_its_responses_spell() {
        let stored = [("key", "kvsev/a/challenge"), ("value", &"01".repeat(16))];
        let stored = Value::from_iter(stored.map(|(name, it)| (name, BASE64_STANDARD.encode(it))));
        let echo = |letters: &[Value]| {
            let last = json!({ "response_range": { "kvs": [stored] } });
            let responses = [letters, &[last]].concat();
            let reply = json!({ "header": { "cluster_id": "1" }, "responses": responses });
            let found =
                Register::named("a").testimony(Exchange::Check, reply.to_string().as_bytes());
            found.map(|testimony| testimony.echo)
        };
        let byte = [
            json!({ "response_txn": { "succeeded": true } }),
            json!({ "response_txn": {} }),
            json!({ "response_range": {} }),
            json!({ "response_delete_range": {} }),
        ];
        let mut letters = Vec::from_iter(byte.into_iter().cycle().take(65));
        assert_eq!(echo(&letters[..64]), Ok([0b00_01_10_11; 16]));
        for len in [0, 63, 65] {
            assert_eq!(echo(&letters[..len]), Err(WitnessError::NotFresh));
        }
        letters[7] = json!({ "response_put": {} });
        assert_eq!(echo(&letters[..64]), Err(WitnessError::NotFresh));
    }

    #[test]
    fn version_1_is_read_and_nothing_else_passes_for_an_empty_register() {
        let digits = "ab".repeat(112);
        let head = ("kvsev/a/head", &digits[..]);
        let mark = ("kvsev/a/mark", "v1 02020202020202020202020202020202");
        let challenge = ("kvsev/a/challenge", "01010101010101010101010101010101");
        let record = WitnessRecord::new(digits.parse().unwrap(), [2; 16]);
        let found = testimony(&[challenge, head, mark]);
        let named =
            |record| Testimony::new(record, [1; 16]).of_register("etcd 00000000000000ff kvsev/a/");
        assert_eq!(found, Ok(named(Some(record))));
        assert_eq!(testimony(&[challenge]), Ok(named(None)));
        assert_eq!(testimony(&[head, mark]), Err(WitnessError::NotFresh));

        for pairs in [
            &[challenge, head][..],
            &[challenge, head, (mark.0, &mark.1.replace("v1", "v2"))],
            &[challenge, (head.0, ""), mark],
            &[challenge, (head.0, &digits.to_uppercase()), mark],
        ] {
            assert!(matches!(testimony(pairs), Err(WitnessError::NoAnswer(_))));
        }
        for reply in ["", "{}", r#"{"responses":[]}"#, &"[".repeat(60_000)] {
            assert!(
                Register::named("a")
                    .testimony(Exchange::Swap, reply.as_bytes())
                    .is_err()
            );
        }
    }
}
